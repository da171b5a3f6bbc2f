"""`bald-kit generate`: inputs, infer, finalize, verify."""

from bald_kit.cli.runtime_stages import add_arguments
from bald_kit.cli.runtime_stages import run_all_stages as run

__all__ = ["add_arguments", "run"]
