"""Scenarios and catalogues: TOML to frozen dataclasses and back, with errors that name the field.

A dataclass is the schema. Fields may be `bool`, `int`, `float`, `str`, a `Literal`, a union of
those, `tuple[X, ...]`, `Mapping[str, X]` or another dataclass (a table). A field whose name ends
in `_s` also takes a duration such as `"5m"`. Bounds are written `Annotated[float, Range(...)]`,
and hold wherever the value came from if the dataclass is `Checked`.
"""

import codecs
import dataclasses
import difflib
import math
import tomllib
from collections.abc import Callable, Mapping
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import tomli_w

from trainledger.errors import InputError, about
from trainledger.locations import DATA_DIR
from trainledger.units import parse_duration

VERSION = 1
"""Of these formats. A file without a `version` is taken to be of this one."""
MAX_BYTES = 1_000_000

T = TypeVar("T")
_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Range:
    """The values that a number may take."""

    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None

    def holds(self, value: float) -> bool:
        return (
            (self.at_least is None or value >= self.at_least)
            and (self.above is None or value > self.above)
            and (self.at_most is None or value <= self.at_most)
            and (self.below is None or value < self.below)
        )

    def __str__(self) -> str:
        bounds = ((name, bound) for name, bound in vars(self).items() if bound is not None)
        return " and ".join(f"{name.replace('_', ' ')} {bound:,.12g}" for name, bound in bounds)


Positive = Annotated[float, Range(above=0)]
NonNegative = Annotated[float, Range(at_least=0)]
Share = Annotated[float, Range(at_least=0, at_most=1)]
Count = Annotated[int, Range(at_least=1)]


class Checked:
    """A dataclass that raises `InputError`, naming the field, unless each fits its annotation."""

    def __post_init__(self) -> None:
        for name, hint in _hints(type(self)).items():
            _convert(hint, getattr(self, name), name)


def load(schema: type[T], path: Path, base: T | None = None) -> T:
    """The file at `path` as a `schema`. What it leaves out comes from `base`, else the defaults."""
    return loads(schema, read(path), str(path), base)


def read(path: Path) -> bytes:
    """A small file that the user named, or enough of a large one to see that it is too large."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None


def loads(schema: type[T], content: str | bytes, name: str, base: T | None = None) -> T:
    """As `load`, for text or an upload. `name` stands for the file in errors."""
    with about(name):
        if not (table := parse(content)):
            raise InputError("this sets nothing. Write lines like name = value.")
        return build(schema, table, base)


def shipped(name: str) -> dict[str, Any]:
    """A catalogue in `data/`."""
    return parse((DATA_DIR / name).read_bytes())


def dumps(instance: Any) -> str:
    """TOML that `loads` reads back as `instance`. A field that is None is left out."""
    return tomli_w.dumps({"version": VERSION, **_as_toml(instance)})


def build(schema: type[T], table: Mapping[str, Any], base: T | None = None, at: str = "") -> T:
    """Nested mappings as a `schema`, laid over `base`. `at` is the table's dotted prefix."""
    hints = _hints(schema)
    values = {name: getattr(base, name) for name in hints} if base is not None else {}
    for name, value in table.items():
        if name not in hints:
            close = difflib.get_close_matches(name, hints, n=1)
            remedy = f"Did you mean {close[0]}?" if close else f"Use {', '.join(hints)}."
            raise InputError(f"{at}{name}: there is no such field. {remedy}")
        under = values.get(name, _defaults(schema).get(name))
        values[name] = _convert(hints[name], value, at + name, under)
    for name in hints:
        if name not in values and name not in _defaults(schema):
            raise InputError(f"{at}{name}: this field is missing. Give {_describe(hints[name])}.")
    try:
        return schema(**values)
    except InputError as error:
        raise InputError(f"{at}{error}") from None


def parse(content: str | bytes) -> dict[str, Any]:
    """TOML as people save it, as nested mappings without its `version`."""
    if len(content) > MAX_BYTES:
        raise InputError("this is over 1 MB, too large for settings. Give a TOML file.")
    if isinstance(content, bytes):
        raw, wide = content, content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        try:
            content = raw.decode("utf-16" if wide else "utf-8")
        except UnicodeDecodeError:
            content = raw.decode("cp1252", errors="replace")
    try:
        table = tomllib.loads("\n".join(content.removeprefix("\ufeff").splitlines()))
    except (ValueError, RecursionError) as error:
        raise InputError(f"this is not TOML: {error}. Write lines like name = value.") from None
    if (version := table.pop("version", VERSION)) != VERSION:
        raise InputError(
            f"version: this release reads version {VERSION}, not {version!r}. Upgrade Trainledger."
        )
    return table


def _per_class(function: Callable[[Any], dict[str, Any]]) -> Callable[[Any], dict[str, Any]]:
    """`cache`, whose own annotations do not admit a class as a key."""
    return cache(function)


@_per_class
def _hints(schema: Any) -> dict[str, Any]:
    hints = get_type_hints(schema, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(schema) if field.init}


@_per_class
def _defaults(schema: Any) -> dict[str, Any]:
    return {
        field.name: field.default_factory() if callable(field.default_factory) else field.default
        for field in dataclasses.fields(schema)
        if callable(field.default_factory) or field.default is not dataclasses.MISSING
    }


def _convert(hint: Any, value: Any, field: str, base: Any = None) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        converted = _convert(arguments[0], value, field, base)
        bounds = [bound for bound in arguments[1:] if isinstance(bound, Range)]
        if not isinstance(converted, Real) or all(b.holds(float(converted)) for b in bounds):
            return converted
    elif origin in (Union, UnionType):
        if value is None and NoneType in arguments:
            return None
        choices = [choice for choice in arguments if choice is not NoneType]
        for choice in choices:
            try:
                return _convert(choice, value, field, base)
            except InputError:
                if len(choices) == 1:
                    raise
    elif origin is Literal:
        if any(value == choice and type(value) is type(choice) for choice in arguments):
            return value
    elif origin is tuple:
        if isinstance(value, list | tuple):
            items = enumerate(value, 1)
            return tuple(_convert(arguments[0], item, f"{field}[{n}]") for n, item in items)
    elif origin in (Mapping, dict):
        if isinstance(value, Mapping):
            return {k: _convert(arguments[1], item, f"{field}.{k}") for k, item in value.items()}
    elif isinstance(hint, type) and dataclasses.is_dataclass(hint):
        if isinstance(value, hint):
            return value
        if isinstance(value, Mapping):
            return build(hint, value, base, f"{field}.")
    elif (scalar := _scalar(hint, value, field)) is not None:
        return scalar
    raise InputError(f"{field}: {value!r:.60} will not do. Give {_describe(hint)}.")


def _scalar(hint: Any, value: Any, field: str) -> Any:
    """`value` as a `hint`, or None if it is not one."""
    if hint is float and isinstance(value, str) and field.rstrip("[]0123456789").endswith("_s"):
        return parse_duration(value, field)
    if hint not in (int, float):
        return value if isinstance(value, hint) else None
    if isinstance(value, bool) or not isinstance(value, Real):
        return None
    if isinstance(value, Integral):
        return hint(value) if abs(int(value)) < 2**63 else None
    return hint(value) if math.isfinite(value) and hint(value) == value else None


def _describe(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return " ".join([_describe(arguments[0]), "that is", *map(str, arguments[1:])])
    if origin in (Union, UnionType):
        return " or ".join(_describe(choice) for choice in arguments if choice is not NoneType)
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    return "a list" if origin is tuple else _WORDS.get(hint, "a table")


def _as_toml(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        value = {name: getattr(value, name) for name in _hints(value.__class__)}
    if isinstance(value, Mapping):
        return {key: _as_toml(item) for key, item in value.items() if item is not None}
    if isinstance(value, tuple):
        return [_as_toml(item) for item in value]
    return value.item() if hasattr(value, "item") else value
