"""Benchmarks of `dispatch` beside its peers. Run `python -m bench --help`; `bench.model` says how to add a family."""
