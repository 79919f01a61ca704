"""A float16 file of 3 GB, memory-mapped a chunk at a time by a Dask cluster of two processes."""

import functools
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bench.model import OURS, Call, Case, Family, Goal

_CHUNK, _CHUNKS = (2048, 8192), 96  # 32 MB each
_FILTERED_CHUNKS = 8  # SciPy would take over half a minute on them all
_WORKER_MEMORY = "768MiB"  # Dask ends a worker that goes past this, which fails the case


@functools.cache
def _chunk() -> np.ndarray:
    return (np.random.default_rng(0).standard_normal(_CHUNK, np.float32) + 1).astype(np.float16)


@functools.cache
def _folder() -> tempfile.TemporaryDirectory:
    folder = tempfile.TemporaryDirectory()
    with Path(folder.name, "values").open("wb") as file:
        for _ in range(_CHUNKS):
            _chunk().tofile(file)
        os.fsync(file)  # or writing it back would compete with the first case
    return folder


def _path() -> str:
    return str(Path(_folder().name, "values"))


def _mapped(path: str, block_id: tuple[int, int]) -> np.ndarray:
    return np.asarray(np.memmap(path, np.float16, "r", block_id[0] * 2 * _CHUNK[0] * _CHUNK[1], _CHUNK))


def _on_a_cluster(build: Callable[[str, Any], Any], case: Case, path: str) -> Iterator[Call]:
    import dask.array as da
    from distributed import Client, LocalCluster

    chunks = ((_CHUNK[0],) * case.params["chunks"], _CHUNK[1:])
    x = da.map_blocks(_mapped, path, chunks=chunks, meta=np.empty((0, 0), np.float16))
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, memory_limit=_WORKER_MEMORY
    )
    with cluster, Client(cluster):
        yield lambda: build(case.params["op"], x).compute()


def _ours(op: str, x: Any) -> Any:
    import dispatch

    if op == "filter":
        return dispatch.reduce_window(x, "max", 5, padding="same", mode="symmetric")[::64, ::64]
    return dispatch.reduce(x, op)


def _scipy_filter(block: np.ndarray) -> np.ndarray:
    from scipy import ndimage

    return ndimage.maximum_filter(block.astype(np.float32), 5).astype(np.float16)  # it has no float16


def _dask(op: str, x: Any) -> Any:
    if op == "filter":
        return x.map_overlap(_scipy_filter, depth={0: 2}, boundary="none", meta=x._meta)[::64, ::64]
    return x.max() if op == "max" else x.mean(dtype=np.float32)


def _reference(case: Case, path: str) -> Any:
    if case.params["op"] != "filter":
        return getattr(_chunk().astype(np.float64), case.params["op"])()
    x = np.memmap(path, np.float16, "r", shape=(_CHUNK[0] * _FILTERED_CHUNKS, _CHUNK[1]))
    rows, columns = (np.maximum(np.arange(0, length, 64)[:, None] + np.arange(-2, 3), 0) for length in x.shape)
    return x[rows[:, None, :, None], columns[None, :, None, :]].max(axis=(2, 3))


def _case(name: str, op: str, chunks: int) -> Case:
    nbytes = 2 * chunks * _CHUNK[0] * _CHUNK[1]
    return Case(name, (_path,), {"op": op, "chunks": chunks}, Goal(floor=False), nbytes=nbytes)


FAMILY = Family(
    title="On a Dask cluster",
    cases=[
        _case("mean float16 3GB", "mean", _CHUNKS),
        _case("max float16 3GB", "max", _CHUNKS),
        _case("5x5 max filter float16 256MB", "filter", _FILTERED_CHUNKS),
    ],
    contenders={OURS: functools.partial(_on_a_cluster, _ours), "dask": functools.partial(_on_a_cluster, _dask)},
    reference=_reference,
    note=(
        f"Two workers of one thread and {_WORKER_MEMORY} each; the file is in the page cache. Dask's filter is "
        "`map_overlap` with SciPy. Both filters compute every pixel and return a sample of them."
    ),
)
