import sys

import pytest
import torch

from bald_kit.engine.fast import onednn
from support.clones import succeed

PROGRAM = """
import gc, sys
from bald_kit.cli.process import set_process_defaults

usual, kept = gc.get_threshold(), []
set_process_defaults()
set_process_defaults()
for number in range(100):  # as imports do
    sys.modules[f"module_{number}"] = sys
    kept += [[] for _ in range(1000)]
print(gc.get_threshold() > usual)
kept += [[] for _ in range(1_000_000)]
print(gc.get_threshold() == usual)
"""


def test_garbage_is_collected_seldom_only_while_modules_are_imported():
    assert succeed(sys.executable, "-c", PROGRAM).stdout.split() == ["True", "True"]


MANY_SHAPES = """
from bald_kit.cli.process import set_process_defaults

set_process_defaults()
import psutil, torch
from bald_kit.engine.fast import onednn

for length in range(1, 1000):
    onednn.linear(torch.ones(length, 64), torch.ones(length, 64))
    if length in (300, 999):
        print(psutil.Process().memory_info().rss)
"""


@pytest.mark.skipif(not onednn.multiplies(torch.device("cpu"), torch.float32), reason="needs an x86 CPU")
def test_memory_does_not_grow_with_the_number_of_shapes_multiplied():
    early, late = map(int, succeed(sys.executable, "-c", MANY_SHAPES).stdout.split())
    assert late - early < 150_000_000
