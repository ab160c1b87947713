"""Runs infermux beside its peers, and prints each ratio against its target. Exits with 1 on a miss."""

import argparse
import dataclasses
import fnmatch
import importlib
import inspect
import json
import os
import pkgutil
import sys
import tempfile
import textwrap
from pathlib import Path
from types import ModuleType

from bench import rows, summary
from bench.process import BenchError
from bench.rig import Rig, Row

RELEASE = (
    Path(os.environ.get("CARGO_TARGET_DIR") or Path(__file__).resolve().parents[1] / "target") / "release"
)
# What `speed` stands for: the rows behind the README's chart.
SPEED = ["trees-one-row-*", "text-queries", "text-paragraphs", "photos-*", "tiny-json"]


def row_modules() -> list[ModuleType]:
    names = (f"{rows.__name__}.{module.name}" for module in pkgutil.iter_modules(rows.__path__))
    return [importlib.import_module(name) for name in names]


def describe(chosen: list[Row]) -> None:
    for module in row_modules():
        if names := [row.name for row in module.ROWS if row in chosen]:
            print(" ".join(names), textwrap.indent(inspect.getdoc(module) or "", "    "), "", sep="\n")


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scripts/test bench", description=__doc__)
    parser.add_argument(
        "rows",
        nargs="*",
        default=["*"],
        help="names of rows, with * as a wildcard, or `speed` (default: all)",
    )
    parser.add_argument("--list", action="store_true", help="say what each row measures, and run none")
    parser.add_argument("--seconds", type=int, default=3, help="the length of one run (default: 3)")
    parser.add_argument("--repeats", type=int, default=5, help="runs for each server (default: 5)")
    parser.add_argument("--json", type=Path, default=RELEASE.parent / "bench.json", help="where results go")
    parser.add_argument("--binary", type=Path, default=os.environ.get("INFERMUX_BIN") or RELEASE / "infermux")
    parser.add_argument("--baseline", type=Path, help="another build, which joins the `tiny-*` rows")
    return parser


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.partition(": ")[2] for line in lines if line.startswith("model name")), "unknown")


def run_row(row: Row, options: argparse.Namespace, cpus: list[int]) -> list[dict[str, object]]:
    print(f"\n[{row.name}]", flush=True)
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        rig = Rig(
            binary=options.binary.resolve(),
            baseline=options.baseline and options.baseline.resolve(),
            floor_binary=RELEASE / "examples/floor",
            folder=Path(folder),
            seconds=options.seconds,
            repeats=options.repeats,
            server_cpus=cpus[:1],
            load_cpus=cpus[-1:],
            all_cpus=cpus,
        )
        try:
            with rig.servers:
                figures = row.run(rig)
        except BenchError as error:
            print(f"FAILED: {error}", flush=True)
            return [{"row": row.name, "met": False, "error": str(error)}]
    print(*figures, sep="\n", flush=True)
    return [{"row": row.name, "met": f.met, "score": f.score, **dataclasses.asdict(f)} for f in figures]


def main() -> int:
    parser = command_line()
    options, known = parser.parse_args(), [row for module in row_modules() for row in module.ROWS]
    names = [row.name for row in known]
    patterns = [pattern for word in options.rows for pattern in (SPEED if word == "speed" else [word])]
    for pattern in patterns:
        if not fnmatch.filter(names, pattern):
            parser.error(f"no row is called {pattern!r}; there are {', '.join(names)}")
    wanted = dict.fromkeys(name for pattern in patterns for name in fnmatch.filter(names, pattern))
    chosen = [known[names.index(name)] for name in wanted]
    if options.list:
        describe(chosen)
        return 0
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        parser.error("two cores are needed: one for the server, and one for the load")
    if min(options.seconds, options.repeats) < 1:
        parser.error("--seconds and --repeats must be 1 or more")
    for binary in filter(None, (options.binary, options.baseline)):
        if not binary.is_file():
            parser.error(f"{binary} is missing; build it with `cargo build --release`")
    os.sched_setaffinity(0, cpus[-1:])

    results = [result for row in chosen for result in run_row(row, options, cpus)]
    report = {
        "processor": processor(),
        "seconds": options.seconds,
        "repeats": options.repeats,
        "results": results,
    }
    options.json.parent.mkdir(parents=True, exist_ok=True)
    options.json.write_text(json.dumps(report, indent=2) + "\n")
    options.json.with_suffix(".md").write_text(summary.table(results))
    options.json.with_suffix(".svg").write_text(summary.chart(results, processor()))
    print(f"\n{summary.table(results)}\nResults are in {options.json}, with this table and a chart beside it")
    return 0 if all(result["met"] for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
