"""`bald-kit infer`: the second stage alone. Several may run on one folder."""

import argparse

from bald_kit.cli.runtime_stages import add_arguments as add_arguments
from bald_kit.cli.runtime_stages import open_job
from bald_verify.terminal import note


def run(args: argparse.Namespace) -> int:
    job = open_job(args)
    from bald_kit.runtime.infer import infer

    infer(job)
    note("every checkpoint has answered; `bald-kit finalize` writes the release")
    return 0
