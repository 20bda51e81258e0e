"""Operations on arrays and frames that NumPy and Polars lack."""

from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.typing import NDArray


def concatenated_ranges(starts: NDArray[np.intp], sizes: NDArray[np.intp]) -> NDArray[np.intp]:
    """Returns `sizes[i]` consecutive numbers from each `starts[i]`, without a Python loop.

    >>> concatenated_ranges(np.array([7, 0, 3]), np.array([2, 0, 3])).tolist()
    [7, 8, 3, 4, 5]
    """
    return np.arange(sizes.sum()) + np.repeat(starts - np.cumsum(sizes) + sizes, sizes)


def blank_columns(frame: pl.DataFrame) -> dict[str, pl.Expr]:
    """Returns by name a literal for each column that has no value. A literal takes no memory."""
    blank = (column for column in frame.get_columns() if not column.count())
    return {column.name: pl.lit(None, column.dtype) for column in blank}


def emptied_into(frame: pl.DataFrame, change: Callable[[pl.Series], pl.Series]) -> pl.DataFrame:
    """Changes each column and takes it out of `frame`, so that only one is in memory twice."""
    return pl.DataFrame([change(frame.drop_in_place(name)) for name in frame.columns])


def as_text(frame: pl.DataFrame) -> pl.DataFrame:
    """Turns categories back into strings."""
    return frame.cast({pl.selectors.categorical(): pl.String})
