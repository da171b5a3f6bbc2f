"""`bald-kit verify`: the same as `python3 verify`."""

from bald_verify.cli import add_arguments, run

__all__ = ["add_arguments", "run"]
