"""The one error that users are meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Something the user gave cannot be used.

    The message names the file or field, the cause and the remedy. Commands print it and exit 2;
    pages show it as plain text. Any other exception is a bug.
    """


@contextmanager
def about(name: object) -> Iterator[None]:
    """Puts the name of a file before any `InputError` that is raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
