"""Columns of times: dates in any spelling, epoch numbers, or numbers from an unstated origin."""

from collections.abc import Sequence
from zoneinfo import available_timezones

import polars as pl

from trainledger.clocks.timestamps import Stamps
from trainledger.errors import InputError
from trainledger.notices import Notice, notice
from trainledger.readers.tabular import cells, names
from trainledger.records import CLOCK, Clock, ReadOptions
from trainledger.units import DAY

_CELL = pl.col("cell")
_YEAR_LAST = r"^(?<a>[0-9]{1,2})(?<mark>[-/.]) ?(?<b>[0-9]{1,2})[-/.] ?(?<y>[0-9]{4}|[0-9]{2})\b"
_YEAR_FIRST = (
    r"(?i)^(?<y>[0-9]{4})[-/.]?(?<mo>[0-9]{1,2})[-/.]?(?<d>[0-9]{1,2})"
    r"(?:(?:[T_,-]|\s)*(?<h>[0-9]{1,2})[:.h]?(?<m>[0-9]{2})"
    r"(?:[:.]?(?<s>[0-9]{2}(?:[.,][0-9]+)?))?\s*(?:(?<half>[ap])\.?m\.?)?)?"
    r"\s*(?<utc>Z|UTC|GMT)?(?:(?<sign>[+-])(?<oh>[0-9]{1,2}):?(?<om>[0-9]{2})?(?: [A-Z]{3,4})?)?$"
)
_EARLIEST_S, _LATEST_S = 3e8, 4.2e9  # 1979 and 2103
_SPREADSHEET_DAYS = (36526, 55000)  # 2000 to 2050, counted from the end of 1899
_SPREADSHEET_EPOCH = 25569


def read_times(
    columns: Sequence[pl.Series],
    options: ReadOptions,
    notices: list[Notice],
    *,
    unit: str | None = None,
    decimal_comma: bool | None = None,
) -> list[pl.DataFrame]:
    """`time` and `clock` for each column. The columns settle the order of dates together.

    `unit` is that of numbers from an unstated origin; a guess at it is added to `notices`.
    """
    quick = [_quickly(column) for column in columns]
    columns = [
        _comparable(column, decimal_comma) if known is None else _rest(column, known)
        for column, known in zip(columns, quick, strict=True)
    ]
    numeric = [column for column in columns if column.dtype.is_numeric()]
    scale = _scale(numeric, unit, notices) if numeric else (1.0, 0.0, Clock.RELATIVE)
    spelt = [column for column in columns if column.dtype == pl.String and column.count()]
    day_first = bool(spelt) and _day_first(spelt, options)
    found = []
    for column, known in zip(columns, quick, strict=True):
        if column.dtype == pl.String:
            frame = _from_text(column, known, day_first)
        elif column.dtype.is_numeric():
            frame = _frame((column * scale[0] + scale[1]).round(4), scale[2])
        else:
            zoned = getattr(column.dtype, "time_zone", None)
            frame = _frame(column.dt.epoch("us") / 1e6, Clock.UTC if zoned else Clock.LOCAL)
        if names.is_utc(column.name):
            frame = frame.with_columns(pl.col("clock").replace(Clock.LOCAL.value, Clock.UTC.value))
        real = pl.col("time").abs() < _LATEST_S
        real &= (pl.col("time") > _EARLIEST_S) | (pl.col("clock") == Clock.RELATIVE.value)
        found.append(frame.select(pl.when(real).then(pl.col(c)).alias(c) for c in frame.columns))
    return found


def _quickly(column: pl.Series) -> pl.Series | None:
    """The times that are spelt like `2026-03-02T08:00:00`, if the column starts with such."""
    if column.dtype != pl.String:
        return None
    for mark in "T ":
        if column.head(200).str.contains(f"^[0-9]{{4}}-.{{5}}{mark}.{{8}}$").any():
            spelling = f"%Y-%m-%d{mark}%H:%M:%S"
            moment = column.str.to_datetime(spelling, time_unit="ms", strict=False, cache=False)
            return moment.cast(pl.Int64) / 1000
    return None


def _rest(column: pl.Series, known: pl.Series) -> pl.Series:
    """The cells that are still to be read."""
    rest = column.clear(len(column))
    left = known.is_null().arg_true()
    return rest.scatter(left, cells.text(column.gather(left))) if len(left) else rest


def _comparable(column: pl.Series, decimal_comma: bool | None) -> pl.Series:
    """The column as dates, as numbers, or else as text."""
    if column.dtype in (pl.Datetime, pl.Date):
        return column
    if isinstance(column.dtype, pl.Duration):
        return cells.durations(column).alias("seconds")
    column = column if column.dtype.is_numeric() else cells.text(column)
    first = cells.text(column.drop_nulls().head(200))
    packed = r"^(?:19|20)[0-9]{2}[01][0-9][0-3][0-9](?:[0-2][0-9][0-5][0-9](?:[0-5][0-9])?)?$"
    if first.str.contains(packed).all():
        return cells.text(column)
    if _mostly(first, r"^(?:[0-9]+(?:-| days?,? +))?[0-9]+:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?$"):
        return cells.durations(column).alias("seconds")
    number = r"^[+-]?[0-9][0-9,'’\s]*(?:\.[0-9]*|(?:\.[0-9]{3})+(?:,[0-9]+)?)?(?:[eE][+-]?[0-9]+)?$"
    if column.dtype.is_numeric() or _mostly(first, number):
        found = cells.numbers(column, decimal_comma=decimal_comma)
        return found.set(~found.is_finite().fill_null(True), None)
    return column


def _mostly(column: pl.Series, pattern: str) -> bool:
    return column.str.contains(pattern).sum() > len(column) / 2


def _scale(
    columns: list[pl.Series], unit: str | None, notices: list[Notice]
) -> tuple[float, float, Clock]:
    """What to multiply numbers by, what to add, and the clock that gives."""
    values = pl.concat([pl.Series(dtype=pl.Float64), *columns]).drop_nulls()
    values = values.filter(values > 0)
    if values.is_empty():
        return 1.0, 0.0, Clock.RELATIVE
    low, middle, high = (values.quantile(share) or 0.0 for share in (0, 0.5, 1))
    for factor in (1, 1e-3, 1e-6, 1e-9):
        if 8e8 < middle * factor < _LATEST_S and (values * factor > _EARLIEST_S).sum() > 0.9 * len(
            values
        ):
            return factor, 0.0, Clock.UTC
    name = columns[0].name
    if unit := unit or names.unit_in(name):
        return names.UNITS[unit], 0.0, Clock.RELATIVE
    if _SPREADSHEET_DAYS[0] < low <= high < _SPREADSHEET_DAYS[1]:
        notices.append(notice("spreadsheet_dates", column=name))
        return DAY, -_SPREADSHEET_EPOCH * DAY, Clock.LOCAL
    unit = "ms" if high > 1e6 and (values % 1000 == 0).all() else "s"
    notices.append(notice("time_unit_guessed", column=name, unit=names.UNIT_NAMES[unit]))
    return names.UNITS[unit], 0.0, Clock.RELATIVE


def _frame(time: pl.Series, clock: Clock) -> pl.DataFrame:
    return time.to_frame("time").with_columns(clock=pl.lit(clock.value, CLOCK))


def _day_first(columns: list[pl.Series], options: ReadOptions) -> bool:
    dates = pl.concat(
        [
            pl.Series(dtype=pl.String),
            *(one.str.extract(_YEAR_LAST, 0).drop_nulls() for one in columns),
        ]
    ).unique(maintain_order=True)
    if dates.is_empty():
        return False
    parts = dates.str.extract_groups(_YEAR_LAST).struct.unnest()
    first, second = parts["a"].cast(pl.Int32), parts["b"].cast(pl.Int32)
    days_first = dates.filter(first.is_between(13, 31) & (second <= 12))
    months_first = dates.filter(second.is_between(13, 31) & (first <= 12))
    if len(days_first) and len(months_first) and not options.date_order:
        raise InputError(
            f"it has dates with the day first ({days_first[0]}) and with the month first "
            f"({months_first[0]}). Make them alike, or give --date-order to skip the others."
        )
    if bool(len(days_first)) != bool(len(months_first)):
        return bool(len(days_first))
    stated = next(filter(None, (names.order_in(column.name) for column in columns)), None)
    if order := stated or options.date_order:
        return order == "dmy"
    unclear = dates.filter((first != second) & (parts["mark"] != "."))
    if len(unclear):
        raise InputError(
            f"the date {unclear[0]} could have the day or the month first, and nothing in the "
            "file settles it. Give --date-order dmy or --date-order mdy."
        )
    return True


def _from_text(column: pl.Series, known: pl.Series | None, day_first: bool) -> pl.DataFrame:
    time = pl.Series(dtype=pl.Float64).clear(len(column)) if known is None else known
    frame = _frame(time, Clock.LOCAL).with_columns(cell=column)
    for attempt in (_numeric_dates, _spelt_dates):
        left = (frame["time"].is_null() & frame["cell"].is_not_null()).arg_true()
        if len(left):
            found = attempt(frame["cell"].gather(left), day_first)
            frame = frame.with_columns(frame[c].scatter(left, found[c]) for c in found.columns)
    return frame.drop("cell")


def _numeric_dates(column: pl.Series, day_first: bool) -> pl.DataFrame:
    def part(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int32).fill_null(0)

    turned = column.str.replace(_YEAR_LAST, "${y}-${b}-${a}" if day_first else "${y}-${a}-${b}")
    short = column.str.contains(_YEAR_LAST) & turned.str.contains("^[0-9]{2}-")
    century = pl.when(_CELL.str.contains("^[89]")).then(pl.lit("19")).otherwise(pl.lit("20"))
    full = turned.to_frame("cell").select(pl.when(short).then(century + _CELL).otherwise(_CELL))
    parts = full.to_series().str.extract_groups(_YEAR_FIRST).struct.unnest()
    date = pl.concat_str("y", "mo", "d", separator="-").str.to_date("%Y-%m-%d", strict=False)
    afternoon = (pl.col("half").str.to_lowercase() == "p").cast(pl.Int32)
    hour = pl.coalesce(part("h") % 12 + 12 * afternoon, part("h"))
    seconds = pl.col("s").str.replace(",", ".", literal=True).cast(pl.Float64).fill_null(0)
    offset = (part("oh") * 3600 + part("om") * 60) * pl.when(sign="-").then(-1).otherwise(1)
    time = date.dt.epoch("s") + hour * 3600 + part("m") * 60 + seconds - offset
    zoned = pl.col("utc").is_not_null() | pl.col("sign").is_not_null()
    return parts.select(
        time=pl.when(part("h") <= 24, part("m") < 60, seconds < 61).then(time),
        clock=pl.when(zoned)
        .then(pl.lit(Clock.UTC.value, CLOCK))
        .otherwise(pl.lit(Clock.LOCAL.value, CLOCK)),
    )


def _spelt_dates(column: pl.Series, day_first: bool) -> pl.DataFrame:
    """Months or zones in words: the cells are filled out to the stamps that logs have."""
    cell = _CELL.str.replace_all(r"\s+", " ").str.replace(r"(?i)([0-9])(?:st|nd|rd|th)\b", "$1")
    cell = cell.str.replace(r"(?i),? at ", " ")
    cell = cell.str.replace(r"(^|[ T])([0-9]{1,2}:[0-9]{2})([^:]|$)", "${1}${2}:00${3}")
    cell = cell.str.replace(r"(?i)([0-9]) ?a\.?m\b\.?", "$1 AM")
    cell = cell.str.replace(r"(?i)([0-9]) ?p\.?m\b\.?", "$1 PM")
    cell = cell.str.replace(r"^([0-9]{1,2}[ -]\p{L}{3,9}[ -])([0-9]{2})( |$)", "${1}20${2}${3}")
    months = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
    cell = cell.str.replace(rf"\b({'|'.join(months)})[A-Z]*", "$1")
    cell = cell.str.replace_many(months, [month.title() for month in months])
    filled = column.to_frame("cell").select(cell=cell)
    filled = filled.select(
        pl.when(_CELL.str.contains(":")).then(_CELL).otherwise(_CELL + " 0:00:00")
    )
    found = Stamps("dmy" if day_first else "mdy").read(filled.to_series()).select("time", "clock")
    return _in_named_zones(found, column.str.extract(r"\b([A-Z][a-z]+/[A-Za-z_/-]+)\]?$"))


def _in_named_zones(found: pl.DataFrame, zones: pl.Series) -> pl.DataFrame:
    """Places the times that are followed by a name such as Europe/Berlin."""
    named = set(zones.drop_nulls().unique())
    for zone in named and named & available_timezones():
        wall = pl.from_epoch((pl.col("time") * 1000).cast(pl.Int64), "ms")
        placed = wall.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        here = (zones == zone) & (found["clock"] == Clock.LOCAL.value)
        found = found.select(
            time=pl.when(here).then(placed.dt.epoch("ms") / 1000).otherwise("time"),
            clock=pl.when(here).then(pl.lit(Clock.UTC.value, CLOCK)).otherwise("clock"),
        )
    return found
