"""What users call, each as its own process: wall time with start-up, and peak memory."""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.request import Request, urlopen

from benchmarks.inputs import Inputs
from benchmarks.timing import Row, in_turn, python
from lesionseg.bundles import find_bundle

SMALL, FULL_HD = (384, 288), (1920, 1080)


def each_command(inputs: Inputs) -> Iterator[Row]:
    yield _lesionseg("`--help`", "--help")
    yield {"job": "A usage error", **python("-m", "lesionseg", "segment", exit_code=2)}
    yield _lesionseg("`prepare lung`, 3 patients", "prepare", "lung", inputs.collection, _fresh(inputs))
    yield _segment(inputs, "one 3 mm scan", inputs.scan)
    yield _lesionseg("The same again, which is start-up alone", "segment", inputs.scan, "-o", inputs.folder / "last")
    if inputs.real:
        yield _segment(inputs, "the same as DICOM", min(inputs.collection.iterdir()))
    yield _segment(inputs, "one 5 mm scan", inputs.resliced(5))
    yield _segment(inputs, "one 0.6 mm scan", inputs.resliced(0.6))
    yield _segment(inputs, "one scan of 512 x 512 x 1200", inputs.resliced(0, count=1200))
    yield _segment(inputs, "20 full-HD frames", inputs.frames(20, FULL_HD))
    yield _segment(inputs, "the same as a video", inputs.video(20, FULL_HD))
    inference = _bundle("inference", "inference.json", dataset_dir=inputs.scan, output_dir=_fresh(inputs))
    yield {"job": "`monai.bundle run inference`, one 3 mm scan", **inference}
    labels = inputs.cohort(3) / "labels"
    yield _lesionseg("`score`, 3 scans", "score", labels, labels)
    if inputs.real:
        maps, masks = inputs.real / "polyp" / "published_maps", inputs.real / "polyp" / "TestDataset"
        yield _lesionseg("`score --protocol pranet`, 542 frames", "score", maps, masks, "--protocol", "pranet")
    yield from _label_server(inputs)


def at_ten_times(inputs: Inputs) -> Iterator[Row]:
    for count in (5, 50):
        yield _segment(inputs, f"{count} scans", inputs.cohort(count) / "images")
    for count in (15, 150):
        yield _segment(inputs, f"{count} frames of 384 x 288", inputs.frames(count, SMALL))
    for count in (3, 30):
        folders = {"dataset_dir": inputs.cohort(count), "output_dir": _fresh(inputs)}
        training = _bundle(
            "training", "train.json", preset="lite", pretrained=False, epochs=1, epoch_size=16, **folders
        )
        yield {"job": f"`training`: caching {count} patients, then two steps of `lite`", **training}


def _fresh(inputs: Inputs) -> Path:
    return Path(tempfile.mkdtemp(dir=inputs.folder))


def _lesionseg(job: str, *arguments: object) -> Row:
    return {"job": job, **python("-m", "lesionseg", *arguments)}


def _segment(inputs: Inputs, what: str, source: Path) -> Row:
    out = inputs.folder / "last" if source == inputs.scan else _fresh(inputs)
    return _lesionseg(f"`segment`, {what}", "segment", source, "-o", out)


def _bundle(run_id: str, config: str, **settings: object) -> Row:
    flags = [f"--{key}={value}" for key, value in settings.items()]
    return python(
        "-m", "monai.bundle", "run", run_id, "--config_file", find_bundle("cpcatnet") / "configs" / config, *flags
    )


def _label_server(inputs: Inputs) -> Iterator[Row]:
    (studies := _fresh(inputs)).joinpath("scan.nii.gz").hardlink_to(inputs.scan)
    command, began = (
        [sys.executable, "-u", "-m", "lesionseg", "label", str(studies), "--port", "0"],
        time.perf_counter(),
    )
    with (
        (log := inputs.folder / "label.log").open("w") as file,
        subprocess.Popen(command, stdout=file, stderr=file) as server,
    ):
        try:
            while not (address := re.search(r"http://127.0.0.1:\d+", log.read_text())):
                if server.poll() is not None:
                    raise RuntimeError(log.read_text())
                time.sleep(0.05)
            yield {"job": "`label`, until it listens", "seconds": time.perf_counter() - began}
            request = Request(f"{address[0]}/infer/cpcatnet?image=scan", b"params={}")
            (seconds,) = in_turn([lambda: urlopen(request).read()], repeats=3)
            yield {"job": "`label`, a request for one 3 mm scan", "seconds": seconds}
        finally:
            server.terminate()
