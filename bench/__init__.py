"""Runs infermux beside its peers. `docs/benchmarks.md` says how; each module in `rows/` adds rows."""
