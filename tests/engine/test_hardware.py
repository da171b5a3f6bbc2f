import json

import psutil
import pytest
import torch

from bald_kit.engine import hardware
from bald_verify.errors import UnusableInput


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_gpu_auto_means_float32_on_the_cpu_and_cuda_is_refused():
    assert hardware.default_dtype(hardware.pick_device("auto")) == "float32"
    with pytest.raises(UnusableInput, match="no CUDA device"):
        hardware.pick_device("cuda")


def test_the_descriptions_are_json_and_name_no_path():
    text = json.dumps([hardware.describe_software(), hardware.describe_hardware("cpu")])
    assert "transformers" in text
    assert "/" not in text


def test_the_memory_budget_does_not_move_with_what_is_in_use():
    before = hardware.memory_budget("cpu")
    in_use = torch.ones(1 << 24)
    assert in_use.nbytes < hardware.memory_budget("cpu") == before <= psutil.virtual_memory().total


def test_other_errors_are_not_blamed_on_memory():
    with pytest.raises(RuntimeError, match="shapes"), hardware.explaining_out_of_memory("testing", "none"):
        torch.ones(2, 3) @ torch.ones(2, 3)


@pytest.mark.parametrize(("ours", "budget"), [([0, 0, 0], 150), ([30, 0, 0], 150), ([30, 30, 0], 90)])
def test_another_job_on_a_gpu_that_we_do_not_use_leaves_the_budget_alone(monkeypatch, ours, budget):
    left_by_others = [159, 95, 1]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda gpu: (left_by_others[gpu] - ours[gpu], 160))
    monkeypatch.setattr(torch.cuda, "memory_allocated", ours.__getitem__)
    monkeypatch.setattr(torch.cuda, "memory_reserved", ours.__getitem__)
    assert hardware.memory_budget("cuda") == budget
