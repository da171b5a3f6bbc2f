"""Builds a benchmark's inputs and times whole processes. Importing it makes tests/support importable."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
KIT = [sys.executable, "-m", "bald_kit"]
sys.path.insert(0, str(ROOT / "tests"))


def build(function, folder: Path, size: int) -> Path:
    """In another process, since a child's peak memory counts its parent's."""
    if not folder.exists():
        process = multiprocessing.Process(target=function, args=(folder, size))
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(f"could not build {folder}")
    return folder


def best(commands: dict[str, tuple[list, int]], repeats: int, cwd: Path) -> dict[str, tuple[float, float]]:
    """Each command's least seconds and most megabytes, over interleaved runs that must end with its status."""
    runs = {name: [] for name in commands}
    for _ in range(repeats):
        for name, (command, expected) in commands.items():
            start = time.perf_counter()
            with tempfile.TemporaryFile() as log:
                _, status, usage = os.wait4(
                    subprocess.Popen(command, cwd=cwd, stdout=subprocess.DEVNULL, stderr=log).pid, 0
                )
                runs[name].append((time.perf_counter() - start, usage.ru_maxrss / 1000))
                log.seek(0)
                said = log.read()[-1000:].decode(errors="replace")
            if (ended := os.waitstatus_to_exitcode(status)) != expected:
                raise SystemExit(f"{name} ended with status {ended}, not {expected}\n{said}")
    return {name: (min(s for s, _ in own), max(m for _, m in own)) for name, own in runs.items()}


def print_growth(runs: dict[str, dict[str, tuple[float, float]]]) -> None:
    """`runs` has the result of `best` at each size, smallest first."""
    results = list(runs.values())
    print(" " * 20 + "".join(f"{size:>20}" for size in runs) + "   growth")
    for name in results[0]:
        cells = "".join(f"{run[name][0]:9.2f} s {run[name][1]:5.0f} MB" for run in results)
        print(f"{name:<20}{cells}{results[-1][name][0] / results[0][name][0]:8.1f}x")
