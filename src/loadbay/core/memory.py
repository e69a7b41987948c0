"""How much memory the reading of one file may use."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_USABLE_FRACTION = 0.75  # the remainder keeps the kernel's OOM killer from acting before the limit is reached


def get_default_memory_limit() -> int:
    """Return three quarters of the bytes that the machine, the container or the service unit allows."""
    physical_size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return int(_USABLE_FRACTION * min([physical_size, *_read_cgroup_limits()]))


def get_oom_kill_count() -> int:
    """Return how many processes the kernel's OOM killer has ended since boot, or 0 if that is unknown."""
    with suppress(OSError):
        for line in Path("/proc/vmstat").read_text().splitlines():
            if line.startswith("oom_kill "):
                return int(line.split()[1])
    return 0


def _read_cgroup_limits() -> Iterator[int]:
    paths = [_CGROUP_ROOT / "memory/memory.limit_in_bytes"]  # cgroup v1, within a container
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            if line.startswith("0::/"):
                group = Path(line.removeprefix("0::/"))
                paths += [_CGROUP_ROOT / ancestor / "memory.max" for ancestor in [group, *group.parents]]
    for path in paths:
        with suppress(OSError, ValueError):  # a group without a limit has the value "max"
            yield int(path.read_text())
