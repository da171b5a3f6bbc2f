"""Each program starts torch as a command does, on two cores, and counts how often its threads fall asleep."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from support.clones import succeed

pytestmark = pytest.mark.skipif(
    not any(Path(find_spec("torch").origin).parent.glob("lib/libgomp*")) or len(os.sched_getaffinity(0)) < 2,
    reason="needs two cores, and a torch that brings GNU OpenMP",
)

START = """
import os, resource, sys, time
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
for name in [name for name in os.environ if name.startswith(("OMP_", "GOMP_"))]:
    del os.environ[name]
os.environ.update(OMP_NUM_THREADS="2", **dict(setting.split("=") for setting in sys.argv[1:]))
from bald_kit.engine import spinning
spinning.spin_only_on_free_cores()
import threading, torch

def wait_for_threads(number):
    deadline = time.monotonic() + 60
    while threading.active_count() != number:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    time.sleep(0.2)

def sleeps_in_200_operations():
    numbers, before = torch.zeros(1 << 17), resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    for _ in range(200):
        numbers += 1
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before
"""


def test_threads_sleep_while_other_processes_use_the_cores():
    loop = "import os\nos.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", loop]) as other:
        try:
            program = START + "wait_for_threads(3); print(sleeps_in_200_operations())"
            assert int(succeed(sys.executable, "-c", program).stdout) >= 150
        finally:
            other.kill()


def test_a_quota_stops_the_spinning_and_the_sleeping_team_goes_when_the_cores_are_free():
    program = """
spinning._seconds_left_by_others = lambda _: 2 * time.monotonic()
for quotas, number in (([], 2), ([1.0], 3), ([2.0], 2)):
    spinning.cpu_limits = lambda: quotas
    wait_for_threads(number)
    print(len(os.listdir("/proc/self/task")))
"""
    free, limited, free_again = map(int, succeed(sys.executable, "-c", START + program).stdout.split())
    assert limited == free + 3 and free_again == free


@pytest.mark.parametrize(("settings", "spins"), [([], "300000"), (["OMP_WAIT_POLICY=PASSIVE"], "0")])
def test_a_users_setting_stands_and_no_child_process_spins(settings, spins):
    program = START + 'print(os.environ["OMP_WAIT_POLICY"], "GOMP_SPINCOUNT" in os.environ)'
    done = succeed(sys.executable, "-c", program, "OMP_DISPLAY_ENV=VERBOSE", *settings)
    assert re.findall(r"GOMP_SPINCOUNT = '(\d+)'", done.stderr) == [spins]  # torch loads no second copy
    assert done.stdout.split() == ["PASSIVE", "False"]
