"""The soak's leak check, on a real worker that leaks and on one that does not."""

import pytest
from soak.leaks import leaks, sample

from python_backend import puppet


@pytest.fixture(scope="module")
def server(module_repository, module_start):
    module_repository.add("m", puppet.MODEL, puppet.CONFIG)
    return module_start("serve", module_repository)


@pytest.mark.parametrize(
    ("each_request", "found"),
    [
        ("scratch = b'x' * 1_000_000; open('/dev/null').close()", set()),
        ("vars(self).setdefault('kept', []).append(b'x' * 2_000_000)", {"memory (kB)"}),
        ("os.open('/dev/null', os.O_RDONLY)", {"descriptors"}),
        ("__import__('tempfile').mkdtemp(dir=FOLDER)", {"files"}),
    ],
)
def test_it_finds_a_leak_and_only_a_leak(server, tmp_path, each_request, found):
    worker, samples = puppet.pid(server, "m"), []
    for _ in range(24):
        assert puppet.post(server, "m", each_request.replace("FOLDER", repr(str(tmp_path)))).ok
        samples.append(sample(worker, [tmp_path]))
    assert set(leaks(samples)) == found
