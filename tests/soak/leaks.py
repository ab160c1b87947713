"""Tells a process that leaks from one that only breathes."""

import os

import psutil

# How far each may rise between the second quarter of a run and the last.
ALLOWED = {"memory (kB)": 6000, "descriptors": 4, "threads": 4, "children": 0, "files": 0}


def sample(pid, folders=()):
    """`folders` are those in which the process should not gather files."""
    process = psutil.Process(pid)
    memory = process.memory_info()
    return {
        # Pages of the program's own files come and go at the kernel's pleasure.
        "memory (kB)": (memory.rss - memory.shared) // 1000,
        "descriptors": process.num_fds(),
        "threads": process.num_threads(),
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
