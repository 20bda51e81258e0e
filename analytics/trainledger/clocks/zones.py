"""Wall-clock readings to instants, a column at a time."""

import calendar
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from trainledger.records import PLACEHOLDER_YEAR
from trainledger.units import DAY, HOUR

Floats = NDArray[np.float64]

QUARTER = 900.0
"""Every zone's offset, and every change of it, falls on a quarter of an hour."""

_LAST_INSTANT = 253_370_000_000.0
_HALF_YEAR = 183 * DAY
_PLACEHOLDER_START = calendar.timegm((PLACEHOLDER_YEAR, 1, 1, 0, 0, 0))


def offset_name(seconds: float) -> str:
    """`+02:00`."""
    hours, minutes = divmod(round(abs(seconds) / 60), 60)
    return f"{'-' if seconds < 0 else '+'}{hours:02}:{minutes:02}"


def whole_offset(seconds: float, early_s: float, late_s: float) -> float | None:
    """The zone offset, other than none, that `seconds` lies just before or after."""
    offset = np.floor((seconds + early_s) / QUARTER) * QUARTER
    in_use = offset % HOUR == 0 or abs(offset) / HOUR in (3.5, 4.5, 5.5, 5.75, 6.5, 9.5, 10.5)
    if offset and in_use and abs(offset) <= 14 * HOUR and seconds - offset <= late_s:
        return float(offset)
    return None


@lru_cache
def _zone(name: str) -> tzinfo:
    if name[0] in "+-":
        hours, _, minutes = name[1:].partition(":")
        size = timedelta(hours=int(hours), minutes=int(minutes or 0))
        return timezone(-size if name[0] == "-" else size)
    return ZoneInfo(name)


@lru_cache(maxsize=1 << 17)
def _offsets(zone: str, quarter: float) -> tuple[float, float]:
    wall = datetime.fromtimestamp(min(max(quarter * QUARTER, DAY), _LAST_INSTANT), UTC)
    first, second = (wall.replace(tzinfo=_zone(zone), fold=f).utcoffset() for f in (0, 1))
    return (first or timedelta()).total_seconds(), (second or timedelta()).total_seconds()


def readings_of(wall: Floats, zone: str) -> tuple[Floats, Floats]:
    """The earlier and the later instant for each reading; they differ when clocks go back."""
    if zone == "UTC":
        return wall, wall
    quarters, index = np.unique(np.nan_to_num(wall) // QUARTER, return_inverse=True)
    offsets = np.array([_offsets(zone, quarter) for quarter in quarters.tolist()]).reshape(-1, 2)
    earlier = wall - offsets[index, 0]
    return earlier, np.maximum(earlier, wall - offsets[index, 1])


def localise(wall: Floats, order: NDArray[np.int64], zone: str) -> Floats:
    """In the hour that comes twice, a reading is the later one once the log has stepped back."""
    earlier, later = readings_of(wall, zone)
    twice = np.flatnonzero(later > earlier)
    if not twice.size:
        return earlier
    times, twice = earlier.copy(), twice[np.argsort(order[twice], kind="stable")]
    for night in np.unique(wall[twice] // DAY):
        rows = twice[wall[twice] // DAY == night]
        stepped_back = wall[rows] < np.maximum.accumulate(wall[rows]) - 120
        second = rows[np.logical_or.accumulate(stepped_back)]
        times[second] = later[second]
    return times


def year_of(times: Floats) -> NDArray[np.int64]:
    return times.astype("datetime64[s]").astype("datetime64[Y]").astype(np.int64) + 1970


def in_year(yearless: Floats, years: NDArray[np.int64]) -> Floats:
    into = yearless - _PLACEHOLDER_START
    starts = (years - 1970).astype("datetime64[Y]").astype("datetime64[s]").astype(np.int64)
    leap = (years % 4 == 0) & ((years % 100 != 0) | (years % 400 == 0))
    return np.asarray(starts + into - DAY * (~leap & (into >= 60 * DAY)))


def beside(yearless: Floats, dated: Floats) -> Floats:
    """Each yearless reading in the year that brings it nearest to its dated neighbour."""
    options = np.stack([in_year(yearless, year_of(dated) + shift) for shift in (-1, 0, 1)])
    return np.asarray(options[np.abs(options - dated).argmin(axis=0), np.arange(yearless.size)])


def near(yearless: Floats, known: Floats) -> Floats:
    """Readings in order, across New Year, in the latest year that fits the sorted `known` times."""
    jumps = np.diff(yearless, prepend=yearless[0])
    turned = np.cumsum((jumps < -_HALF_YEAR).astype(np.int64) - (jumps > _HALF_YEAR))
    if not known.size:
        return in_year(yearless, PLACEHOLDER_YEAR + turned)

    def distance(year: int) -> float:
        last = in_year(yearless[-1:], year + turned[-1:])[0]
        return float(np.abs(known - last).min() // (7 * DAY))

    first, last = year_of(known[[0, -1]]).tolist()
    years = range(last + 1 - int(turned[-1]), first - 2 - int(turned[-1]), -1)
    return in_year(yearless, min(years, key=distance) + turned)
