import os
import secrets

import pytest

from observing.collector import Collector


class Caller:
    """A client's span."""

    def __init__(self, flags="01"):
        self.trace, self.span = secrets.token_hex(16), secrets.token_hex(8)
        self.headers = {"traceparent": f"00-{self.trace}-{self.span}-{flags}"}


@pytest.fixture
def callers():
    return Caller


@pytest.fixture
def caller():
    return Caller()


@pytest.fixture(scope="module", autouse=True)
def own_variables():
    """Servers send their spans promptly, and to no collector that the machine may have."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("OTEL_")]:
            patch.delenv(name)
        patch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setenv("INFERMUX_ONNX_ENGINE", "embedded")
        yield


@pytest.fixture(scope="module")
def collector():
    with Collector() as started:
        yield started
