"""Copies of the project as a user gets it, and commands run in new processes."""

import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
VERIFIER_PARTS = ("RELEASE.md", "verify", "seeds/releases")


def copy_of(parts, target):
    for part in parts:
        (target / part).parent.mkdir(parents=True, exist_ok=True)
        if (ROOT / part).is_dir():
            shutil.copytree(ROOT / part, target / part, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / part, target / part)
    return target


def run(*command, cwd=None, **variables):
    return subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env={**os.environ, **{name: str(value) for name, value in variables.items()}},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=900,
    )


def succeed(*command, **keys):
    done = run(*command, **keys)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def damage(release):
    with (release / "labels.csv").open("a") as stream:
        stream.write("\n")
