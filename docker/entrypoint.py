#!/usr/bin/env -S python3 -I
"""`bald-kit` in the images. They have no /data of their own, so that a mount there shows, even an empty one."""

import os
import signal
import sys

KIT = "/opt/bald-kit"
MOUNT = "/data"
sys.path += [f"{KIT}/{part}" for part in ("verify", "kit", "reference")]

from bald_verify import cli  # noqa: E402
from bald_verify.errors import UnusableInput  # noqa: E402
from bald_verify.terminal import note  # noqa: E402

_AS_YOURSELF = 'add --user "$(id -u):$(id -g)"'


def _enter_mount() -> str | None:
    """Apptainer and `--workdir` start somewhere else, and then that folder counts."""
    if os.getcwd() != KIT or not os.path.lexists(MOUNT):
        return None
    if not os.access(MOUNT, os.R_OK):
        raise UnusableInput(f"user {os.getuid()} may not read {MOUNT}; {_AS_YOURSELF}")
    if os.path.isdir(MOUNT):
        os.chdir(MOUNT)
    return MOUNT


def _only_verify(command: str) -> int:
    if command in ("-h", "--help"):
        return cli.main([command])
    image = "reference" if command == "reference" else "gpu"
    raise UnusableInput(
        f"this image runs only `verify`. For `{command}`, use the {image} image: "
        f"docker build --target {image} -t bald-kit:{image} ."
    )


def _run(command: str = "verify", *arguments: str) -> int:
    mount = _enter_mount()
    if command == "verify":
        return cli.main(arguments, mount)
    if not os.path.isdir(f"{KIT}/kit"):
        return _only_verify(command)
    if not os.access(".", os.W_OK) and {"doctor", "-h", "--help"}.isdisjoint([command, *arguments]):
        note(f'results cannot be written to {os.getcwd()}; for that, mount -v "$PWD:{MOUNT}" and {_AS_YOURSELF}')
    from bald_kit.cli import main

    return main([command, *arguments])


if __name__ == "__main__":
    # A container's first process ignores `docker stop` unless it has a handler.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(cli.exit_status(lambda: _run(*sys.argv[1:])))
