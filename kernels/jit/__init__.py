"""From emitted IR to a call from Python: compiling, caching, entering and sharing among threads."""
