"""The `bald-kit` command. Only the subcommand called is imported, so `verify` never loads torch.

Each has a module with `add_arguments(parser)` and `run(args) -> exit status`, which calls one library function.
"""

import argparse
import atexit
import errno
import gc
import importlib
import re
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

from bald_kit import __version__
from bald_verify.cli import exit_status
from bald_verify.errors import UnusableInput


class Command(NamedTuple):
    extra: str  # installs all that the command usually needs
    summary: str
    heavier: str = ""  # a use of it that needs another extra, said at once so that nobody installs twice


GROUPS = {
    "To review a release": {
        "verify": Command("", "check a release offline"),
        "replay": Command("generate", "check recorded tokens against the weights"),
        "diff": Command("", "show how two runtime releases differ"),
        "report": Command("score", "write a release as one HTML page"),
    },
    "To make a runtime release": {
        "init": Command("", "write a starter project that runs as it is"),
        "doctor": Command("generate", "say what this machine can run, and how it differs from the lock"),
        "train": Command("generate", "train a recipe's benign and backdoored LoRA adapters"),
        "generate": Command("generate", "build a runtime release: inputs, infer, finalize, verify"),
        "import": Command("generate", "build a runtime release from responses that were made elsewhere"),
        "extend": Command("generate", "add checkpoints to a runtime release"),
        "adjudicate": Command("", "record a reviewed decision for a response that did not parse"),
        "describe": Command("generate", "give a release another card, or hub names for its weights"),
    },
    "To run the stages of generate one at a time": {
        "inputs": Command("", "build and freeze a recipe's inputs"),
        "infer": Command("generate", "record each checkpoint's responses"),
        "finalize": Command("generate", "label the responses and write the release"),
    },
    "To test a detector": {
        "detect": Command("generate", "run detectors, built in or your own, and compare them"),
        "export": Command("", "write only what a detector may see"),
        "score": Command("score", "score detectors against a release's labels"),
    },
    "To make a reference or behaviour bundles": {
        "reference": Command(
            "token-counts",
            "build or refetch a nominal reference",
            "To caption with a local model, take local-captions instead.",
        ),
        "bundles": Command(
            "bundles", "build, probe or ask behaviour bundles", "For `bundles ask`, take bundles,generate instead."
        ),
        "gradients": Command("generate", "store the activation gradients of chat examples"),
        "reader-dir": Command("bundles", "write a reader folder from bundles and their gradients"),
    },
}
COMMANDS = {name: command for group in GROUPS.values() for name, command in group.items()}
_SHARED_MODULES = {"verify": "bald_verify.cli", "import": "bald_kit.cli.import_"} | dict.fromkeys(
    ("generate", "inputs", "infer", "finalize", "extend"), "bald_kit.cli.runtime"
)


def _with_negative_values_joined(argv: Sequence[str]) -> list[str]:
    """Before Python 3.14, argparse takes the number in `--threshold -1e-3` for an option."""
    joined: list[str] = []
    for word in argv:
        if joined and re.fullmatch(r"--[\w-]+", joined[-1]) and re.match(r"-\.?\d", word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _module(name: str) -> ModuleType:
    return importlib.import_module(_SHARED_MODULES.get(name, f"bald_kit.cli.{name.replace('-', '_')}"))


def parser_of(name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"bald-kit {name}", description=COMMANDS[name].summary)
    parser.set_defaults(command=name)
    _module(name).add_arguments(parser)
    return parser


def _missing_extra(name: str, module: str | None) -> str:
    from bald_kit.installation import remedy

    extra, _, heavier = COMMANDS[name]
    if heavier and module in ("torch", "torchvision", "peft", "accelerate", "psutil"):
        extra, heavier = "local-captions" if name == "reference" else f"{extra},generate", ""
    needed = f"the extra [{extra}]" if extra else "bald-kit's own dependencies"
    return " ".join(
        filter(None, [f"`bald-kit {name}` needs {needed}: {module} is not installed.", heavier, remedy(extra)])
    )


def _run(name: str, argv: Sequence[str]) -> int:
    if COMMANDS[name].extra:  # the others never load a model
        from bald_kit.cli.process import set_process_defaults

        set_process_defaults()
    try:
        return int(_module(name).run(parser_of(name).parse_args(_with_negative_values_joined(argv))))
    except ModuleNotFoundError as error:
        raise UnusableInput(_missing_extra(name, error.name)) from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise UnusableInput(
            f"{error.strerror}. Finished work is kept: free some space and run the same command again"
        ) from None


def _chosen_command(argv: Sequence[str]) -> str:
    """Ends the program unless the first word is a command."""
    listing = (
        "\n".join([f"{title}:", *(f"  {name:<12}{command.summary}" for name, command in group.items())])
        for title, group in GROUPS.items()
    )
    parser = argparse.ArgumentParser(
        prog="bald-kit",
        description="\n\n".join(["Build and prove datasets for auditing backdoored language models.", *listing]),
        epilog="`bald-kit COMMAND --help` shows a command's options. To start: bald-kit init my-project",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"bald-kit {__version__}")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of those above")
    return str(parser.parse_args(argv[:1] or ["--help"]).command)


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        argv = sys.argv[1:]
        if argv[:1] != ["detect"]:  # a user's detector may leave a file for the garbage collector to close
            atexit.register(gc.freeze)  # or Python spends half a second scanning torch's objects as it exits
    return exit_status(lambda: _run(_chosen_command(argv), argv[1:]))
