"""`bald-kit inputs`: the first stage alone."""

import argparse

from bald_kit.cli.runtime_stages import add_arguments as add_arguments
from bald_kit.cli.runtime_stages import open_job
from bald_verify.runtime import layout


def run(args: argparse.Namespace) -> int:
    print(open_job(args).workspace.out / layout.INPUTS)
    return 0
