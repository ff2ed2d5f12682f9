"""Free host memory, within the limits of a container."""

from collections.abc import Iterator
from pathlib import Path

import psutil

# Per cgroup version: the limit's file, the usage's file, and the reclaimable cache's statistic.
_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
_V2 = ("memory.max", "memory.current", "inactive_file")


def free_host_memory(root: Path = Path("/")) -> int:
    """Bytes that this process can allocate without swapping or being killed."""
    return min([int(psutil.virtual_memory().available), *_cgroup_headrooms(root)])


def _cgroup_headrooms(root: Path) -> Iterator[int]:
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount = root / "sys/fs/cgroup" / ("memory" if controllers else "")
        group = Path(name.lstrip("/"))
        # Any ancestor can set the limit, and a container sees its own group as the top one.
        for folder in (group, *group.parents):
            yield from _headroom(mount / folder, *(_V1 if controllers else _V2))


def _headroom(folder: Path, limit: str, usage: str, cache: str) -> Iterator[int]:
    try:
        free = int((folder / limit).read_text()) - int((folder / usage).read_text())
        statistics = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
    except (OSError, ValueError):  # no such group, or its limit is "max"
        return
    yield max(0, free + int(statistics.get(cache, 0)))
