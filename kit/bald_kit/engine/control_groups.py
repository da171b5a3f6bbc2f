"""The limits that Docker, Kubernetes and Slurm put on this process: on its control group, or on one above it."""

from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP = Path("/proc/self/cgroup")
_MOUNTS = Path("/sys/fs/cgroup")


def memory_limits() -> list[int]:
    """In bytes."""
    return [limit for (limit,) in _stated("memory", "memory.max", ["memory.limit_in_bytes"])]


def cpu_limits() -> list[float]:
    """In cores."""
    return [quota / period for quota, period in _stated("cpu", "cpu.max", ["cpu.cfs_quota_us", "cpu.cfs_period_us"])]


def _stated(controller: str, file: str, version_1_files: list[str]) -> Iterator[list[int]]:
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.is_file() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        mount, names = (_MOUNTS / controller, version_1_files) if controllers else (_MOUNTS, [file])
        group = Path(path.lstrip("/"))
        for folder in (mount / group, *(mount / parent for parent in group.parents)):
            if (folder / names[0]).is_file():
                words = [word for name in names for word in (folder / name).read_text().split()]
                if words[0].isdigit():  # and not "max" or "-1"
                    yield [int(word) for word in words]
