"""Refuse at once what would not fit in memory."""

from pathlib import Path

_OWN_GROUPS, _ALL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def require_memory(n_bytes: int, what: str, ways_out: str) -> None:
    """Raise if `what` needs more than the machine, or the job on it, has free."""
    # Here, so that the numerics import on a machine that has only torch and its like.
    import psutil

    used = psutil.Process().memory_info().rss
    free = max(min([psutil.virtual_memory().available, *(limit - used for limit in _job_limits())]), 0)
    if n_bytes > free:
        raise MemoryError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free. {ways_out}"
        )


def _job_limits() -> list[int]:
    """Return the limits that a container or a cluster's scheduler has set; psutil sees only the machine."""
    files = []
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = Path(group.lstrip("/"))
            files += [_ALL_GROUPS / controllers / folder / name for folder in (own, *own.parents)]
    limits = [file.read_text().strip() for file in files if file.exists()]
    return [int(limit) for limit in limits if limit.isdigit()]
