"""What the binary is built from, and the workflow that releases it."""

import subprocess

from harness import ROOT
from harness.programs import from_conda_forge


def check(*command):
    return subprocess.run([str(word) for word in command], cwd=ROOT, capture_output=True, text=True)


def cargo_deny(config):
    """Advisories are left to the release workflow, since their verdict changes while the code does not."""
    program = from_conda_forge("cargo-deny", "0.19.0", "cargo-deny")
    flags = ["--config", config, "--hide-inclusion-graph"]
    return check(program, "--locked", "check", *flags, "licenses", "bans", "sources")


def test_licences_duplicates_and_sources_are_as_deny_toml_allows():
    done = cargo_deny(ROOT / "deny.toml")
    assert done.returncode == 0, done.stderr


def test_a_licence_or_a_duplicate_that_is_not_listed_fails(tmp_path):
    lines = (ROOT / "deny.toml").read_text().replace('"ISC", ', "").splitlines()
    (tmp_path / "deny.toml").write_text("\n".join(line for line in lines if '"hashbrown:' not in line))
    done = cargo_deny(tmp_path / "deny.toml")
    assert "bans FAILED, licenses FAILED" in done.stdout + done.stderr


def test_the_workflows_pass_actionlint():
    workflows = list(ROOT.glob(".github/workflows/*.yml"))
    done = check(from_conda_forge("actionlint", "1.7.12", "actionlint"), *workflows)
    assert workflows and done.returncode == 0, done.stdout + done.stderr
