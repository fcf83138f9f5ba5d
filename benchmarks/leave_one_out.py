"""Score a CPCATNet preset on patients it never saw, then train it on all of them.

    python -m benchmarks.leave_one_out OUT --whole data/lung --extra data/crops

Each patient of `--whole` is left out in turn; those of `--extra` always train. No fold has validation cases, so the
last epoch's weights are scored and the patient left out chooses nothing. `OUT/all/run` is trained on everyone.
"""

from __future__ import annotations

import argparse
import logging
from pathlib import Path

from lesionseg.bundles import find_bundle, workflow
from monai_ext.datalist import DATALIST, SPLITS, read_split
from monai_ext.evaluation.summary import as_text, summarise
from monai_ext.files import read_json, write_json


def patients(dataset_dir: Path) -> dict[str, dict[str, str]]:
    cases = [case for split in SPLITS for case in read_split(dataset_dir, split, required=False)]
    return {case["name"]: {key: str(case[key].resolve()) for key in ("image", "label")} for case in cases}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--whole", type=Path, required=True, help="a prepared data set of whole scans")
    parser.add_argument("--extra", type=Path, help="a prepared data set that is only trained on")
    parser.add_argument("--preset", default="starter_long")
    parser.add_argument("--workers", type=int, metavar="N", help="processes that prepare samples")
    parser.add_argument(
        "--only", metavar="FOLD", help="train just this patient's fold, or `all`, to run several at once"
    )
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("monai_ext").setLevel(logging.INFO)
    whole = patients(arguments.whole)
    everyone = whole | (patients(arguments.extra) if arguments.extra else {})
    scores: dict[str, dict[str, float]] = {}
    for left_out in [arguments.only] if arguments.only else [*sorted(whole), "all"]:
        fold = arguments.out / left_out
        training = [entry for name, entry in sorted(everyone.items()) if name != left_out]
        write_json(fold / DATALIST, {"training": training, "test": [whole[left_out]] if left_out in whole else []})
        if not (fold / "run" / "docs").exists():
            settings = {"preset": arguments.preset, "dataset_dir": fold, "cache_dir": arguments.out / "cache"}
            settings["workers"] = "auto" if arguments.workers is None else arguments.workers
            workflow(find_bundle("cpcatnet"), "train.json", output_dir=fold / "run", **settings).run()
        if left_out in whole and not arguments.only:
            workflow(fold / "run", "evaluate.json", dataset_dir=fold, output_dir=fold / "evaluation").run()
            scores |= read_json(fold / "evaluation" / "scores.json")["cases"]
    if arguments.only:
        return
    write_json(arguments.out / "scores.json", summary := summarise(scores))
    print(as_text([{"patient": name, **row} for name, row in (scores | {"mean": summary["mean"]}).items()]))


if __name__ == "__main__":
    main()
