"""What this machine has room for."""

import contextlib
import resource
from pathlib import Path

from rackemu.topologies.errors import HostError

FILES_PER_CAPTURE = 2
_BASELINE_BYTES = 100 * 2**20


def available_memory() -> int:
    """The least of what the kernel, the control group and the address-space limit allow."""
    info = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    limits = [int(info["MemAvailable"].split()[0]) * 1024]
    with contextlib.suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(limits + [address_space] * (address_space != resource.RLIM_INFINITY))


def check_memory(needed: int, checks_data: bool) -> None:
    needed, available = needed + _BASELINE_BYTES, available_memory()
    if needed > available:
        way_out = (
            "-c 0, which allocates no tensors, a smaller size"
            if checks_data
            else "a smaller workload"
        )
        raise HostError(
            f"this run needs about {needed / 2**30:,.1f} GiB of memory, and "
            f"{available / 2**30:,.1f} GiB is available; use {way_out} or a smaller rack"
        )


def allow_open_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = count + 256
    if wanted > soft != resource.RLIM_INFINITY:
        if wanted > hard != resource.RLIM_INFINITY:
            raise HostError(
                f"this needs {wanted:,} open files, and the limit is {hard:,}; see ulimit -Hn"
            )
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
