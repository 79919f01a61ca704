"""Shapes that between them take every kind of plan, for the tests that must hold on all of them."""

from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    shape: tuple[int, ...]
    axis: int | tuple[int, ...] | None
    part: tuple = (...,)  # of an array of that shape

    def of(self, x):
        return x[self.part]


PLANS = {
    "along": Case((3, 5003), 1),
    "along_in_pieces": Case((2, 140_001), 1),
    "along_several_lines": Case((5, 3, 1101), (0, 2)),
    "along_cropped": Case((300, 531), None, np.s_[:, :501]),
    "columns_in_one_run": Case((3, 1001), 0),
    "columns": Case((103, 261), 0),
    "columns_in_tiles": Case((19, 9001), 0),
    "columns_in_pieces": Case((1031, 259), 0),
    "columns_in_the_middle": Case((5, 70, 37), 1),
    "folded_columns": Case((1003, 3), 0),
    "folded_columns_in_pieces": Case((100_003, 3), 0),
    "cells": Case((1003, 3), 1),
    "cells_down_rows": Case((41, 70, 3), (0, 2)),
    "cells_down_few_rows": Case((9, 2, 70, 5), (1, 3)),
    "folded_cells": Case((501, 3, 2), (0, 2)),
    "pixels": Case((203, 2, 3), 1),
    "pixels_down_rows": Case((3, 19, 1001, 3, 2), (1, 3)),
    "short_rows_far_apart": Case((300, 5, 2), (0, 2), np.s_[::-1, ::-1, ::-1]),
    "bundles": Case((203, 13), 1),
    "bundles_of_long_rows": Case((21, 251), 1),
    "bundles_down_rows": Case((150, 21, 13), (0, 2)),
    "folded_bundles": Case((301, 3, 13), (0, 2)),
}
# Those that an operator which keeps order can take.
ONE_AXIS = {name: case for name, case in PLANS.items() if not isinstance(case.axis, tuple)}
