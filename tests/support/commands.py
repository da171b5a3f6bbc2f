"""Runs `bald-kit` as a user does, without the cost of a new process."""

import contextlib
import io
from typing import NamedTuple

from bald_kit.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


def bald_kit(*args):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(arg) for arg in args])
    return Result(status, out.getvalue(), err.getvalue())
