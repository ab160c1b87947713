"""Runs infermux beside its peers, as `docs/reference/benchmarks.md` says. Modules in `rows/` add rows."""
