"""The instruction sets that kernels are built for, as data."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, repr=False)
class Target:
    """What a kernel may assume of the CPU. Only `kernels.vector` and `kernels.jit` read past `vector_bits`."""

    name: str
    vector_bits: int
    architecture: str | None = None  # None: whichever one runs the process
    features: tuple[str, ...] = ()  # in LLVM's spelling
    tuning: str = "generic"
    refines: "Target | None" = None  # the layer that this one overrides
    converts_half: bool = False  # float16 <-> float32 in one instruction
    narrowest_masked_bits: int = 128  # the narrowest lane that a masked load or store handles
    widest_ordered_bits: int = 32  # the widest integer lane that has a fast min and max
    ieee_extreme_bits: tuple[int, ...] = ()  # float widths whose min and max propagate NaN and order zeros
    converts_int64: bool = False  # int64 lanes -> float64 in one instruction
    fuses_multiply_add: bool = False

    def __repr__(self) -> str:
        return self.name


GENERIC = Target("generic", 128, widest_ordered_bits=16)
AVX2 = Target(
    "avx2",
    256,
    architecture="x86_64",
    features=("avx2", "fma", "f16c", "popcnt"),
    tuning="x86-64-v3",
    refines=GENERIC,
    converts_half=True,
    narrowest_masked_bits=32,
    fuses_multiply_add=True,
)
AVX512 = replace(
    AVX2,
    name="avx512",
    vector_bits=512,
    features=(*AVX2.features, "avx512f", "avx512bw", "avx512dq", "avx512vl"),
    tuning="x86-64-v4",
    refines=AVX2,
    narrowest_masked_bits=8,
    widest_ordered_bits=64,
    converts_int64=True,
)
NEON = Target(
    "neon",
    128,
    architecture="aarch64",
    features=("neon",),
    refines=GENERIC,
    converts_half=True,
    ieee_extreme_bits=(32, 64),
    converts_int64=True,
    fuses_multiply_add=True,
)
NEONFP16 = replace(NEON, name="neonfp16", features=("neon", "fullfp16"), refines=NEON, ieee_extreme_bits=(16, 32, 64))

# Best first within each architecture.
TARGETS = {target.name: target for target in (AVX512, AVX2, NEONFP16, NEON, GENERIC)}
