"""`bald-kit doctor`, with a script on PATH in the place of nvidia-smi."""

import json
import shutil
import sys

import pytest
import torch

from bald_kit.doctor.gpus import Driver, Gpu, TorchBuild, kernels_for, obstacles
from bald_kit.engine.hardware import describe_software, pick_device
from bald_verify.errors import UnusableInput
from support.clones import ROOT, damage, succeed
from support.commands import bald_kit
from support.published_runtime import published_release, write_manifest

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
needs_cuda_build = pytest.mark.skipif(torch.version.cuda != "13.0", reason="needs the locked Linux build of torch")

H100 = "580.95.05, NVIDIA H100 80GB HBM3, 9.0, 81559"
RTX_PRO = "580.95.05, NVIDIA RTX PRO 6000 Blackwell Server Edition, 12.0, 97887"
EXAMPLE = ROOT / "seeds/releases/runtime"


@pytest.fixture(autouse=True)
def nvidia_smi(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("BALD_KIT_DEVICE", raising=False)

    def answer(*lines, status=0):
        echoes = "".join(f"echo '{line}'\n" for line in lines)
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{echoes}exit {status}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    return answer


def doctor(*words):
    status, out, _ = bald_kit("doctor", *words, "--json")
    assert json.loads(out)["status"] == status
    return json.loads(out)


def test_a_machine_without_a_gpu_is_ready_for_the_cpu():
    status, out, _ = bald_kit("doctor")
    assert (status, out.splitlines()[-1]) == (0, "READY: generation runs on cpu")


def test_where_a_gpu_is_wanted_the_cpu_is_used_only_when_asked_for(monkeypatch):
    monkeypatch.setenv("BALD_KIT_DEVICE", "cuda")
    assert "--gpus all" in doctor()["problems"][0]
    with pytest.raises(UnusableInput, match="--device cpu"):
        pick_device("auto")
    assert pick_device("cpu") == doctor("--device", "cpu")["device"] == "cpu"
    monkeypatch.setenv("BALD_KIT_DEVICE", "gpu")
    assert "set it to auto, cpu or cuda" in bald_kit("doctor").err


@needs_cuda_build
def test_the_locked_torch_has_kernels_for_both_published_gpus_but_must_also_compute_on_them(nvidia_smi):
    nvidia_smi(H100, RTX_PRO)
    report = doctor()
    assert [(gpu["capability"], gpu["kernels"]) for gpu in report["gpus"]] == [("9.0", "native"), ("12.0", "native")]
    assert (report["status"], report["device"], report["driver"]) == (1, None, "580.95.05")
    assert [problem[:31] for problem in report["problems"]] == ["torch cannot compute on the GPU"]


@needs_cuda_build
def test_an_old_driver_and_an_old_gpu_are_each_named_once(nvidia_smi):
    nvidia_smi(*["535.183.01, Tesla V100-SXM2-16GB, 7.0, 16384"] * 2)
    status, out, _ = bald_kit("doctor")
    assert status == 1
    assert out.count("the driver is 535.183.01, and CUDA 13.0 needs 580 or newer") == 1
    assert out.count("has no kernels for Tesla V100-SXM2-16GB") == 1


@needs_cuda_build
def test_a_command_leaves_torch_no_product_to_compile_on_the_gpu(monkeypatch):
    monkeypatch.delenv("TORCH_DISABLE_NATIVE_JIT", raising=False)
    code = "from bald_kit.cli import main; main(['doctor']); import torch; print(torch._C._dispatch_dump('aten::bmm'))"
    (kernel,) = [line for line in succeed(sys.executable, "-c", code).stdout.splitlines() if line.startswith("CUDA:")]
    assert "RegisterCUDA" in kernel


def test_a_cpu_build_beside_a_gpu_is_named():
    driver = Driver("580.1", [Gpu("H100", "9.0", None)])
    assert "built without CUDA" in obstacles(driver, TorchBuild("2.14.1+cpu", None, []))[0]


def test_what_nvidia_smi_cannot_say_is_shown_as_unknown(nvidia_smi):
    nvidia_smi("580.1, NVIDIA GB10, [N/A], [N/A]")
    assert doctor()["gpus"] == [
        {"name": "NVIDIA GB10", "capability": "[N/A]", "memory_mib": None, "kernels": "unknown"}
    ]
    nvidia_smi("Failed to initialize NVML: Driver/library version mismatch", status=18)
    assert "Driver/library version mismatch" in bald_kit("doctor").out


@pytest.mark.parametrize(
    ("capability", "built_for", "kernels"),
    [
        ("8.9", "sm_80 sm_86 sm_90", "native"),
        ("8.0", "sm_86", "none"),
        ("12.0", "sm_90 sm_100", "none"),
        ("12.0", "sm_90 compute_90", "compiled on first use"),
        ("9.0", "sm_90a", "native"),
        ("10.3", "sm_100a compute_90a", "none"),
        ("10.3", "sm_100f", "native"),
    ],
)
def test_kernels_run_where_nvidia_says_they_do(capability, built_for, kernels):
    assert kernels_for(capability, built_for.split()) == kernels


def test_each_checkpoint_of_a_release_is_compared_with_this_machine():
    (cohort,) = json.loads((EXAMPLE / "provenance/evaluation_manifest.json").read_text())["cohorts"]
    threads = torch.get_num_threads()
    recorded = cohort["checkpoints"][0]["hardware"]["threads"]
    torch.set_num_threads(recorded + 1)
    try:
        compared = doctor(EXAMPLE)["release"]
    finally:
        torch.set_num_threads(threads)
    assert [one["subject"] for one in compared] == [run["model_id"] for run in cohort["checkpoints"]]
    assert {"torch", "transformers", "device"} <= set(compared[0]["compared"])
    assert {"field": "threads", "recorded": recorded, "here": recorded + 1} in compared[0]["differences"]


def test_a_release_that_fails_verification_is_refused(tmp_path):
    damage(shutil.copytree(EXAMPLE, tmp_path / "release"))
    assert bald_kit("doctor", tmp_path / "release")[:2] == (1, "")


def test_a_published_release_is_compared_as_far_as_it_states_versions(tmp_path):
    release = published_release(tmp_path / "published")
    (release / "provenance").mkdir(exist_ok=True)
    manifest = release / "provenance/evaluation_manifest.json"
    manifest.write_text("{}")
    write_manifest(release)
    assert bald_kit("doctor", release).status == 3
    here = describe_software()
    manifest.write_text(json.dumps({"runs": [{"torch_version": here["torch"] + "+cu130", "PEFT": "0.1.0"}]}))
    write_manifest(release)
    (compared,) = doctor(release)["release"]
    assert compared["compared"] == ["torch", "peft"]
    assert compared["differences"] == [{"field": "peft", "recorded": "0.1.0", "here": here["peft"]}]
