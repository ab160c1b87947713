"""`scripts/test` itself, on checkouts of one tiny crate."""

import os
import shutil
import subprocess

from harness import ROOT

BUILD_SCRIPT = """fn main() {
    println!("cargo::rerun-if-changed=../../python/number");
    let number = std::fs::read_to_string("../../python/number").unwrap();
    println!("cargo::rustc-env=NUMBER={number}");
}
"""
LIBRARY = """#[test]
fn sum() {{
    let number: u8 = env!("NUMBER").parse().unwrap();
    assert!(std::hint::black_box(number + {}) < 255);
}}
"""


def checkout(folder, in_rust=1, in_python=1):
    """Its test adds two bytes. Its files are older than any build, as a clone's may be."""
    files = {
        "scripts/test": (ROOT / "scripts/test").read_text(),
        "Cargo.toml": '[workspace]\nmembers = ["crates/*"]\nresolver = "3"\n',
        "Cargo.lock": 'version = 4\n\n[[package]]\nname = "tiny"\nversion = "0.0.0"\n',
        "crates/tiny/Cargo.toml": '[package]\nname = "tiny"\nedition = "2024"\n',
        "crates/tiny/build.rs": BUILD_SCRIPT,
        "crates/tiny/src/lib.rs": LIBRARY.format(in_rust),
        "python/number": str(in_python),
    }
    for name, text in files.items():
        path = folder / name
        if not path.exists() or path.read_text() != text:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            os.utime(path, (1e9, 1e9))
    return folder


def run(folder, *arguments, **variables):
    env = {**os.environ, "INFERMUX_CACHE": str(folder.parent / "cache"), "INFERMUX_CACHE_LOCKED": ""}
    command = [shutil.which("bash"), folder / "scripts/test", *arguments]
    return subprocess.run(command, env=env | variables, capture_output=True, text=True, check=False)


def test_all_that_is_missing_is_named_before_anything_is_built(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/dirname").symlink_to(shutil.which("dirname"))

    def missing(*tier):
        done = run(checkout(tmp_path / "a"), *tier, PATH=str(tmp_path / "bin"))
        assert (done.returncode, done.stdout) == (1, "")
        return {line.partition(":")[0].strip() for line in done.stderr.splitlines()[1:]}

    rust = {"cargo", "cc", "clippy", "flock", "rustfmt"}
    assert missing("quick") == rust
    browsers = {"chromium", "firefox-esr"}
    assert missing() >= rust | browsers | {"curl", "git", "micromamba", "npm", "openssl", "python3"}
    assert "an NVIDIA GPU" in missing("gpu")
    (tmp_path / "bin/cc").symlink_to(shutil.which("cc"))
    assert missing("quick") == rust - {"cc"}
    assert not (tmp_path / "cache").exists()


def test_quick_judges_each_checkout_by_its_own_files(tmp_path):
    def overflows(folder):
        done = run(folder, "quick")
        assert (done.returncode != 0) == ("attempt to add with overflow" in done.stdout), done
        return done.returncode != 0

    good = checkout(tmp_path / "a")
    assert not overflows(good)
    assert overflows(checkout(tmp_path / "b", in_rust=255))
    assert not overflows(good)
    assert overflows(checkout(good, in_python=255))
    assert not (tmp_path / "cache/venv").exists()

    # With no change, nothing is compiled again.
    built = {path: path.stat().st_mtime_ns for path in (tmp_path / "cache/target/debug/deps").glob("*")}
    assert overflows(good)
    assert built and built == {path: path.stat().st_mtime_ns for path in built}
