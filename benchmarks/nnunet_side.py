"""Run by nnU-Net's Python: plan `3d_fullres` for a data set, then time its first case from file to mask file.

The weights are untrained, which costs the same. One fold, no mirroring; planning and start-up are not timed.
"""

from __future__ import annotations

import json
import sys
import time
from importlib.metadata import version
from pathlib import Path


def main(dataset: Path, threads: int) -> None:
    import torch
    from nnunetv2.experiment_planning.plan_and_preprocess_api import (
        extract_fingerprint_dataset,
        plan_experiment_dataset,
    )
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
    from nnunetv2.utilities.get_network_from_plans import get_network_from_plans
    from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

    extract_fingerprint_dataset(1, num_processes=1)
    plans = PlansManager(plan_experiment_dataset(1)[0])
    plan, about = plans.get_configuration("3d_fullres"), json.loads((dataset / "dataset.json").read_text())
    network = get_network_from_plans(
        plan.network_arch_class_name,
        plan.network_arch_init_kwargs,
        plan.network_arch_init_kwargs_req_import,
        input_channels=1,
        output_channels=2,
        deep_supervision=False,
    )
    predictor = nnUNetPredictor(use_mirroring=False, perform_everything_on_device=False, device=torch.device("cpu"))
    predictor.manual_initialization(network, plans, plan, [network.state_dict()], about, "nnUNetTrainer", None)
    torch.set_num_threads(threads)
    began = time.perf_counter()
    image, properties = plans.image_reader_writer_class().read_images([str(dataset / "imagesTr/case0_0000.nii.gz")])
    predictor.predict_single_npy_array(image, properties, output_file_truncated=str(dataset / "mask"))
    timed = {"seconds": time.perf_counter() - began, "patch": plan.patch_size, "version": version("nnunetv2")}
    (dataset / "timed.json").write_text(json.dumps(timed))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
