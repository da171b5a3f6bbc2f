"""Lets torch's threads spin between operations, but only while they have cores to themselves.

On idle cores, waking a sleeping thread costs about as much as a small model's usual operation. On shared cores, a
spinning thread keeps the one that it waits for from running, and a run takes several times as long.

GNU OpenMP, which torch's Linux wheels bring, reads its settings once. But it stops spinning for as long as it has more
threads than the process has processors. So a team of sleeping threads is kept while the cores are shared. That team
does no work, so it changes no result.
"""

import ctypes
import os
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from threading import Thread

from bald_kit.engine.control_groups import cpu_limits

_SPINS = 300_000  # as by default: a few milliseconds
_SAMPLE_SECONDS = 0.15
_SLACK = 0.4  # of a core, since the kernel counts time in hundredths of a second
_CPU_TIMES = Path("/proc/stat")
_HARMLESS = {"OMP_NUM_THREADS", "OMP_DISPLAY_ENV"}


def spin_only_on_free_cores() -> None:
    """Call it before torch is imported. Another OpenMP library never spins, and a user's own settings stand."""
    chosen = {name for name in os.environ if name.startswith(("OMP_", "GOMP_"))} - _HARMLESS
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if chosen or "torch" in sys.modules or not _CPU_TIMES.is_file():
        return
    torch = find_spec("torch")
    if torch and torch.origin and (path := next(Path(torch.origin).parent.glob("lib/libgomp*"), None)):
        os.environ["GOMP_SPINCOUNT"] = str(_SPINS)
        openmp = ctypes.CDLL(str(path))
        del os.environ["GOMP_SPINCOUNT"]  # nobody would watch another library's threads, or a child process's
        Thread(target=_watch, args=(openmp, os.sched_getaffinity(0)), daemon=True).start()


def _watch(openmp: ctypes.CDLL, cpus: set[int]) -> None:
    def brake() -> None:  # a team lives as long as the thread that started it
        openmp.GOMP_parallel(openmp.omp_get_thread_num, None, len(cpus) + 1, 0)
        while _are_shared(cpus):
            pass

    while True:
        if _are_shared(cpus):
            braking = Thread(target=brake, daemon=True)
            braking.start()
            braking.join()


def _are_shared(cpus: set[int]) -> bool:
    """Watches them for a moment."""
    start, before = time.monotonic(), _seconds_left_by_others(cpus)
    time.sleep(_SAMPLE_SECONDS)
    free = (_seconds_left_by_others(cpus) - before) / (time.monotonic() - start)
    num_threads = getattr(sys.modules.get("torch"), "get_num_threads", lambda: 1)()
    return num_threads > 1 and min([free, *cpu_limits()]) < num_threads - _SLACK


def _seconds_left_by_others(cpus: set[int]) -> float:
    names = {f"cpu{cpu}" for cpu in cpus}
    lines = (line.split(maxsplit=6) for line in _CPU_TIMES.read_text().splitlines())
    idle = sum(int(words[4]) + int(words[5]) for words in lines if words[0] in names)
    return idle / os.sysconf("SC_CLK_TCK") + time.process_time()
