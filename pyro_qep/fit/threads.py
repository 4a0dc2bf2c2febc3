"""NumPy's threads spin for a while after each product, and take the cores from torch's."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limits = ExitStack()
_inside: set[object] = set()


@contextmanager
def numpy_on_one_thread() -> Iterator[None]:
    """Of fits that overlap, the first sets the limit and the last one lifts it."""
    with _lock:
        if not _inside:
            own = ThreadpoolController().select(prefix="libscipy_openblas")  # Never torch's.
            _limits.enter_context(own.limit(limits=1))
        _inside.add(token := object())
    try:
        yield
    finally:
        with _lock:
            _inside.remove(token)
            if not _inside:
                _limits.close()
