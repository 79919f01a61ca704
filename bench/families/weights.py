"""Statistics of every tensor of a public language model, read from its memory-mapped file."""

import json
from collections.abc import Iterator
from functools import partial

import numpy as np

from bench.inputs import dtype_of
from bench.model import OURS, Call, Case, Family, Goal

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _tensors() -> list[np.ndarray]:
    from huggingface_hub import hf_hub_download

    file = np.asarray(np.memmap(hf_hub_download(_MODEL, "model.safetensors"), np.uint8, "r"))
    header_end = 8 + int(file[:8].view("<u8")[0])
    header = json.loads(file[8:header_end].tobytes())
    del header["__metadata__"]
    data, bfloat16 = file[header_end:], dtype_of("bfloat16")
    return [data[slice(*about["data_offsets"])].view(bfloat16).reshape(about["shape"]) for about in header.values()]


def _ours(case: Case) -> Call:
    from dispatch import reduce

    tensors, op = _tensors(), case.params["op"]
    return lambda: [reduce(x, op) for x in tensors]


def _numpy(case: Case) -> Call:
    tensors = _tensors()
    if case.params["op"] == "minmax":
        return lambda: [(x.min(), x.max()) for x in tensors]
    return lambda: [np.abs(x).max() for x in tensors]


def _torch(case: Case) -> Iterator[Call]:
    import torch

    tensors = [torch.from_numpy(x.view(np.int16)).view(torch.bfloat16) for x in _tensors()]
    for extremes in (torch.aminmax, lambda x: (x.amin(), x.amax())):
        each = partial(map, extremes, tensors)
        if case.params["op"] == "minmax":
            yield lambda each=each: [(low.item(), high.item()) for low, high in each()]
        else:
            yield lambda each=each: [max(-low.item(), high.item()) for low, high in each()]


def _numkong(case: Case) -> Call:
    import numkong

    tensors = [numkong.Tensor(x) for x in _tensors()]
    if case.params["op"] == "minmax":
        return lambda: [numkong.minmax(x)[::2] for x in tensors]
    return lambda: [max(map(abs, numkong.minmax(x)[::2])) for x in tensors]


def _reference(case: Case) -> list | None:
    try:
        wide = (x.astype(np.float32) for x in _tensors())
    except ModuleNotFoundError:  # The contenders report it.
        return None
    return [(x.min(), x.max()) if case.params["op"] == "minmax" else np.abs(x).max() for x in wide]


FAMILY = Family(
    title="Model weights",
    cases=[
        Case(f"{op} of 272 bfloat16 tensors", (), {"op": op}, Goal(floor=False), tolerance=0, nbytes=269_030_016)
        for op in ("minmax", "absmax")
    ],
    contenders={OURS: _ours, "numpy": _numpy, "torch": _torch, "numkong": _numkong},
    reference=_reference,
    note=(
        f"One call for each tensor of {_MODEL}, memory-mapped and already in the page cache. Streaming time is not "
        "measured here, so only twice the fastest peer's speed meets the goal."
    ),
)
