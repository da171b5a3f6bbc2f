"""`bald-kit extend`: a new release with more checkpoints, and all else as it was."""

import argparse
from pathlib import Path

from bald_kit.cli.runtime_stages import add_overrides, run_all_stages


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("release", type=Path, metavar="OLD", help="the release to extend; it is not changed")
    parser.add_argument("recipe", metavar="RECIPE", help="the new checkpoints")
    parser.add_argument("--out", type=Path, metavar="DIR", required=True)
    add_overrides(parser)


def run(args: argparse.Namespace) -> int:
    return run_all_stages(args, extends=True)
