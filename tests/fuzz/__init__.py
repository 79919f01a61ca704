"""A fuzzer for the arguments of every public call. `python -m tests.fuzz --help` lists its options."""
