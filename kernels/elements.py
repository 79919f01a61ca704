"""The element types, as data."""

import importlib
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True, repr=False, eq=False)
class Element:
    """One element type. Each exists once, so `is` compares them."""

    name: str
    kind: Literal["float", "signed", "unsigned", "bool"]
    bits: int
    mantissa_bits: int = 0
    has_infinity: bool = True
    home: str = "numpy"

    def __repr__(self) -> str:
        return self.name

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type. `ml_dtypes` is slow to import, so only those who use its types pay for it."""
        return _dtype_of(self)

    @property
    def size(self) -> int:
        """Bytes per element."""
        return self.bits // 8

    @property
    def is_float(self) -> bool:
        """Whether this is a float of any width."""
        return self.kind == "float"

    @property
    def is_narrow(self) -> bool:
        """Whether this is a float under 32 bits: one that is stored and compared, but never computed in."""
        return self.is_float and self.bits < 32

    @property
    def computed(self) -> "Element":
        """The type that arithmetic on these elements is done in."""
        return FLOAT32 if self.is_narrow else self

    @property
    def signed(self) -> "Element":
        """The signed integer of this width."""
        return ELEMENTS[f"int{self.bits}"]

    @property
    def unsigned(self) -> "Element":
        """The unsigned integer of this width."""
        return ELEMENTS[f"uint{self.bits}"]

    @property
    def lowest(self) -> float:
        """The least value: -inf where the type has it."""
        return -self.highest if self.is_float else -(1 << (self.bits - 1)) if self.kind == "signed" else 0

    @property
    def highest(self) -> float:
        """The greatest value: inf where the type has it."""
        if not self.is_float:
            return 1 if self.kind == "bool" else (1 << (self.bits - (self.kind == "signed"))) - 1
        return np.inf if self.has_infinity else (2 - 2.0 ** (1 - self.mantissa_bits)) * 2.0 ** (self.bias + 1)

    @property
    def bias(self) -> int:
        """A float's exponent bias."""
        return (1 << (self.bits - self.mantissa_bits - 2)) - 1

    @property
    def magnitude_mask(self) -> int:
        """Every bit but the sign."""
        return (1 << (self.bits - 1)) - 1

    @property
    def nan_codes(self) -> int:
        """How many bit patterns of each sign are NaN. They are the largest magnitudes."""
        return (1 << self.mantissa_bits) - 1 if self.has_infinity else 1

    @property
    def highest_code(self) -> int:
        """The bit pattern of a float's `highest`."""
        return self.magnitude_mask - self.nan_codes


FLOAT64 = Element("float64", "float", 64, 52)
FLOAT32 = Element("float32", "float", 32, 23)
FLOAT16 = Element("float16", "float", 16, 10)
BFLOAT16 = Element("bfloat16", "float", 16, 7, home="ml_dtypes")
FLOAT8_E4M3FN = Element("float8_e4m3fn", "float", 8, 3, has_infinity=False, home="ml_dtypes")
FLOAT8_E5M2 = Element("float8_e5m2", "float", 8, 2, home="ml_dtypes")
INT8, INT16, INT32, INT64 = (Element(f"int{bits}", "signed", bits) for bits in (8, 16, 32, 64))
UINT8, UINT16, UINT32, UINT64 = (Element(f"uint{bits}", "unsigned", bits) for bits in (8, 16, 32, 64))
BOOL = Element("bool", "bool", 8)
MASK = Element("mask", "bool", 1)  # what a comparison gives; never in memory

ELEMENTS = {
    element.name: element
    for element in (
        *(FLOAT64, FLOAT32, FLOAT16, BFLOAT16, FLOAT8_E4M3FN, FLOAT8_E5M2),
        *(INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, BOOL),
    )
}


def element_of(dtype: Any, argument: str = "x") -> Element:
    """The element type of a NumPy type in either byte order, or a TypeError that names `argument`."""
    if isinstance(dtype, str) and dtype in ELEMENTS:
        return ELEMENTS[dtype]
    try:
        return _element_of(np.dtype(dtype))
    except (KeyError, TypeError, ValueError, SyntaxError):
        raise TypeError(f"{argument} has the unsupported type {dtype}; use one of {', '.join(ELEMENTS)}") from None


@cache
def _element_of(dtype: np.dtype[Any]) -> Element:
    return ELEMENTS[dtype.name]


@cache
def _dtype_of(element: Element) -> np.dtype[Any]:
    return np.dtype(getattr(importlib.import_module(element.home), element.name))
