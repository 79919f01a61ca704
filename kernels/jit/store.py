"""Compiled code on disk: one checksummed file a key, replaced atomically. Any fault is just a miss."""

import hashlib
import marshal
import os
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _digest_of_sources() -> bytes:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sources)).digest()


_GENERATOR = _digest_of_sources()  # at import, so that it describes the code that is running


@cache
def _digest_of_module(name: str) -> bytes:
    return b"" if name.startswith("kernels.") else Path(str(sys.modules[name].__file__)).read_bytes()


def key_for(module: str, description: str) -> str:
    """A key that changes with `description`, with the generator's source and with that of the emitter's `module`."""
    return hashlib.sha256(_GENERATOR + _digest_of_module(module) + description.encode()).hexdigest()[:40]


def folder() -> Path:
    """Where compiled code is kept."""
    return Path(os.environ.get("DISPATCH_CACHE_DIR") or platformdirs.user_cache_dir("simd-reduce", appauthor=False))


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def read(key: str) -> Any:
    """What was written under `key`, or None."""
    with suppress(OSError):
        content = (folder() / key).read_bytes()
        if content[:_CHECKSUM_BYTES] == _checksum(key, content[_CHECKSUM_BYTES:]):
            return marshal.loads(content[_CHECKSUM_BYTES:])
    return None


def write(key: str, value: Any) -> None:
    """Keep `value`, made of tuples, strings and bytes, if there is anywhere to keep it."""
    payload = marshal.dumps(value)
    draft = folder() / f"{key}.{os.getpid()}.{threading.get_native_id()}"
    with suppress(OSError):
        draft.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            draft.write_bytes(_checksum(key, payload) + payload)
            draft.replace(draft.with_name(key))
        finally:
            draft.unlink(missing_ok=True)
