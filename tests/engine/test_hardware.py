import json

import psutil
import pytest
import torch

from bald_kit.engine import control_groups, hardware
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


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/slurm/job:7\n",
            {"slurm/memory.max": 4096, "slurm/job:7/memory.max": "max", "slurm/job:7/cpu.max": "150000 100000"},
        ),
        (
            "5:cpuset:/other\n4:memory:/docker/f00d\n2:cpu,cpuacct:/slurm\n0::/\n",
            {
                "memory/memory.limit_in_bytes": 4096,  # a container sees its own group at the root
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100000,
                "cpu/slurm/cpu.cfs_quota_us": 150000,
                "cpu/slurm/cpu.cfs_period_us": 100000,
            },
        ),
    ],
)
def test_the_limits_of_either_version_of_control_groups_count(tmp_path, monkeypatch, membership, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    (tmp_path / "membership").write_text(membership)
    monkeypatch.setattr(control_groups, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(control_groups, "_MOUNTS", tmp_path)
    assert (hardware.memory_budget("cpu"), control_groups.cpu_limits()) == (4096, [1.5])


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
