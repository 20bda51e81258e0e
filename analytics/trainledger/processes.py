"""Settings for the processes that read files or serve pages. Those of threads take effect only if
made before Polars and NumPy are imported, so this module imports neither."""

import atexit
import ctypes
import gc
import multiprocessing
import os
import signal
import sys
import threading

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune(largest_reused_bytes: int = 32 << 20) -> None:
    """Tunes memory and threads, in a process of our own and never in one that calls the library."""
    tune_libraries()
    # A large workspace is millions of small objects, which each full collection would walk.
    gc.set_threshold(100_000, 50)
    atexit.register(gc.freeze)
    # glibc gives each large block back to the kernel, which then faults it in again.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, largest_reused_bytes)
        mallopt(_M_TRIM_THRESHOLD, 2 * largest_reused_bytes)


def tune_libraries() -> None:
    """Sets what NumPy and Polars read as they are imported."""
    # Its idle threads spin, and waking them takes longer than the fits' small products.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Polars keeps what it frees for 1.5 s, so the peak would grow with the machine's speed.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:100,muzzy_decay_ms:0")


def become_worker() -> None:
    """Leaves Ctrl-C to the parent, and leaves no worker behind when the parent is killed."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()
    os.environ.setdefault("POLARS_MAX_THREADS", "1")  # There is a worker for each core.
    tune()
