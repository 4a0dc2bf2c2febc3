"""Progress bars."""

import os
from typing import Any

from tqdm.auto import tqdm


def progress(shown: bool, *args: Any, **options: Any) -> tqdm:
    """A bar in a terminal or a notebook, and none in a redirected log or under TQDM_DISABLE."""
    barred = os.environ.get("TQDM_DISABLE", "").lower() not in ("", "0", "false")
    return tqdm(*args, leave=False, disable=True if barred or not shown else None, **options)
