"""Ends the commands that run until Ctrl-C or SIGTERM."""

import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress


@contextmanager
def until_stopped() -> Iterator[Callable[[], None]]:
    """Interrupts the block on Ctrl-C or SIGTERM, and leaves it quietly.

    An interrupt is lost if it lands in a destructor, or in a library that catches it. The block's
    loop must therefore call the yielded function before each wait, which raises it again.
    """
    is_asked = False

    def raise_if_asked() -> None:
        if is_asked:
            raise KeyboardInterrupt

    def ask(*_: object) -> None:
        nonlocal is_asked
        is_asked = True
        raise_if_asked()

    with suppress(KeyboardInterrupt), ExitStack() as handlers:
        for number in (signal.SIGINT, signal.SIGTERM):
            before = signal.getsignal(number)
            handlers.callback(signal.signal, number, before)
            # A shell's background job ignores Ctrl-C. Setting that again removes Polars's handler.
            is_ignored = number == signal.SIGINT and before == signal.SIG_IGN
            signal.signal(number, signal.SIG_IGN if is_ignored else ask)
        try:
            yield raise_if_asked
        finally:
            raise_if_asked()  # A library may have turned the interrupt into another error.
