import contextlib
import gc
import os
import tempfile

import pytest
from xdist.scheduler import LoadScopeScheduling

from harness import Repository, Server
from harness.stores import SeaweedFS


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "models")


@pytest.fixture(scope="module")
def module_repository(tmp_path_factory):
    return Repository(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    with SeaweedFS(tmp_path_factory.mktemp("seaweedfs")) as store:
        yield store


def _starter():
    with contextlib.ExitStack() as stack:

        def start(*args, env=None, **options):
            # Servers of one target would otherwise share their tasks, in the user's home.
            state = stack.enter_context(tempfile.TemporaryDirectory(prefix="infermux-state-"))
            return stack.enter_context(Server(*args, env={"XDG_STATE_HOME": state, **(env or {})}, **options))

        yield start


@pytest.fixture
def start():
    """Starts a `Server` that lasts until the test ends."""
    yield from _starter()


@pytest.fixture(scope="module")
def module_start():
    """Starts a `Server` that a whole file of tests shares."""
    yield from _starter()


class ByFolder(LoadScopeScheduling):
    """Gives a worker a whole folder, so that the servers which its tests share start once."""

    def _split_scope(self, nodeid):
        return os.path.dirname(nodeid.partition("::")[0])


def pytest_xdist_make_scheduler(config, log):
    return ByFolder(config, log)


def pytest_collection_finish():
    # Searching all that was imported for garbage stops a test for long enough to miss a server's deadline.
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Shows the log of each server that a failed test took as a fixture."""
    report = yield
    if report.failed:
        for name, server in getattr(item, "funcargs", {}).items():
            if isinstance(server, Server):
                report.sections.append((f"log of {name}", server.log[-4000:]))
    return report
