import threading
import time

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from monai_ext.case import Case
from monai_ext.inference import Hardware, parallel
from monai_ext.inference.parallel import count_at_once, map_in_threads
from monai_ext.io.volumes import Volume, write_volume


@given(st.integers(0, 12), st.integers(1, 4), st.integers(0, 2))
def test_results_come_in_order_and_no_more_than_asked_are_ever_held(count, width, spare):
    begun = []

    def work(item):
        begun.append(item)
        time.sleep(0.001 * (item % 3 == 0))
        return item

    for number, item in enumerate(map_in_threads(work, range(count), width, threads=1, waiting=spare)):
        assert item == number and len(begun) <= number + width + spare
    assert len(begun) == count


def test_items_run_at_once_and_give_the_threads_back_after_a_fault():
    both, before = threading.Barrier(2, timeout=30), torch.get_num_threads()

    def work(item):
        both.wait()
        return torch.get_num_threads() / item

    results = map_in_threads(work, [1, 0], at_once=2, threads=6)
    assert next(results) == 3
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert torch.get_num_threads() == before


def test_one_large_scan_makes_the_cases_go_one_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(Hardware, "threads", 4)
    monkeypatch.setattr(parallel, "VOXEL_BUDGET", 2000)
    for name, side in (("small.nii.gz", 10), ("large.nrrd", 12)):
        write_volume(tmp_path / name, Volume(np.zeros((side,) * 3, np.int16), np.eye(4)))

    def count(*names):
        return count_at_once(Hardware("cpu", workers=0), [Case(name, tmp_path / name) for name in names])

    assert count(*["small.nii.gz"] * 5, "missing.nii") == 2
    assert count("small.nii.gz", "large.nrrd") == count("a.png") == count() == 1
    assert count(*["a.png"] * 9) == 4
