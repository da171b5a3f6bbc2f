import sys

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
