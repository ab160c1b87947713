"""Tells a process that leaks from one that only breathes."""

import contextlib
import os
from pathlib import Path

import psutil

# How far each may rise between the second quarter of a run and the last.
ALLOWED = {"memory (kB)": 6000, "descriptors": 4, "threads": 4, "children": 0, "files": 0}
# A pool stays at the size of its busiest moment, which may come late.
ALLOWED |= {"pooled connections": 16, "pooled threads": 24}
POOLS = ("io", "run", "store")


def _pooled_threads(pid):
    count = 0
    for thread in os.listdir(f"/proc/{pid}/task"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            count += Path(f"/proc/{pid}/task/{thread}/comm").read_text().strip() in POOLS
    return count


def _connections_out(process):
    connections = process.net_connections("tcp")
    listening = {each.laddr.port for each in connections if each.status == psutil.CONN_LISTEN}
    return sum(each.laddr.port not in listening for each in connections)


def sample(pid, folders=()):
    """`folders` are those in which the process should not gather files."""
    process = psutil.Process(pid)
    memory, connections, threads = process.memory_info(), _connections_out(process), _pooled_threads(pid)
    return {
        # Pages of the program's own files come and go at the kernel's pleasure.
        "memory (kB)": (memory.rss - memory.shared) // 1000,
        "descriptors": process.num_fds() - connections,
        "threads": process.num_threads() - threads,
        "pooled connections": connections,
        "pooled threads": threads,
        "children": len(process.children(recursive=True)),
        "files": sum(len(names) + 1 for folder in folders for _, _, names in os.walk(folder)),
    }


def levels(samples):
    """Each measure's median in each quarter of the run. A swap or a burst moves no median."""
    size = len(samples) // 4
    assert size >= 3, "the run was too short to judge"
    quarters = [samples[len(samples) - size * (4 - n) :][:size] for n in range(4)]
    return {name: [sorted(each[name] for each in part)[size // 2] for part in quarters] for name in ALLOWED}


def leaks(samples):
    """The measures that rose too far, and by how much. The first quarter is left for warming up."""
    rises = {name: medians[3] - medians[1] for name, medians in levels(samples).items()}
    return {name: rise for name, rise in rises.items() if rise > ALLOWED[name]}
