"""Runs the binary on a terminal."""

import contextlib
import os
import pty
import subprocess

from harness.server import binary


def on_terminal(*words, env, with_stdout=True):
    """Gives the exit status, and all that the terminal was sent."""
    ours, theirs = pty.openpty()
    stdout = theirs if with_stdout else subprocess.DEVNULL
    done = subprocess.run([binary(), *words], stdout=stdout, stderr=theirs, env=env, timeout=60)
    os.close(theirs)
    shown = b""
    # Linux ends a terminal's output with an error.
    with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while part := terminal.read(4096):
            shown += part
    return done.returncode, shown.decode()
