"""Names as they appear in messages."""

from typing import Any

import numpy as np


def listed(names: Any, most: int = 8) -> str:
    names = [repr(name.item() if isinstance(name, np.generic) else name) for name in names]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
