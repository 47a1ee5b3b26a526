"""Rejects work that cannot fit in memory, before any of it is allocated."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_UNCHECKED_BYTES = 2**26  # smaller requests skip the system calls


def get_available_bytes() -> int:
    """Return what this process can allocate under the machine, its cgroups and `ulimit -v`."""
    process = psutil.Process()
    usage = process.memory_info()
    capacities = [psutil.virtual_memory().available, *_read_cgroup_capacities(usage.rss)]
    if psutil.LINUX or psutil.FREEBSD:
        limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if limit != psutil.RLIM_INFINITY:
            capacities.append(limit - usage.vms)
    return max(0, min(capacities))


def _read_cgroup_capacities(process_bytes: int) -> Iterator[int]:
    """Yield the unused part of the limit of this process's cgroup and of each ancestor."""
    membership = _CGROUP_MEMBERSHIP.read_text() if _CGROUP_MEMBERSHIP.exists() else ""
    # Version 1 has a line for the memory controller; version 2 has one line with no controller.
    for controller, name in re.findall(
        r"^\d+:(|[^:]*memory[^:]*):/(.*)$", membership, re.MULTILINE
    ):
        limit_name = "memory.limit_in_bytes" if controller else "memory.max"
        for cgroup in (Path(name), *Path(name).parents):
            directory = _CGROUP_ROOT / controller / cgroup
            # A container sees only some of the directories, and no limit reads as "max".
            with suppress(OSError, ValueError):
                limit = int((directory / limit_name).read_text())
                yield limit - process_bytes
                # Other processes count too, but the page cache can be reclaimed.
                statistics = (directory / "memory.stat").read_text()
                for anonymous_bytes in re.findall(
                    r"^(?:anon|total_rss) (\d+)", statistics, re.MULTILINE
                ):
                    yield limit - int(anonymous_bytes)


def check_memory(required_bytes: float, work: str, remedy: str) -> None:
    """Raise a ValueError that gives both sizes if `work` needs more memory than is available."""
    if required_bytes > _UNCHECKED_BYTES and required_bytes > (available := get_available_bytes()):
        raise ValueError(
            f"{work} needs about {required_bytes / 1e9:,.2f} GB of memory, but only "
            f"{available / 1e9:,.2f} GB is available. {remedy}"
        )
