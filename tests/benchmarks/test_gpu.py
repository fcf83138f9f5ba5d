from benchmarks.gpu import against_eager


def test_the_gpu_rows_can_be_made_without_a_card():
    """So that the code is known to run before a card's time is spent on it."""
    rows = list(against_eager("cpu", steps=1, preset="lite", image_size=32, batch_size=2, precision="fp32"))
    assert [row["job"].partition(",")[0] for row in rows] == [
        f"{network} {job}" for network in ("CPCATNet", "SDAFormer") for job in ("training", "inference")
    ]
