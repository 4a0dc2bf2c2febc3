"""Reading the files people have, and writing results that stay text in a spreadsheet."""

from .columns import Dataset, Roles, select
from .filling import Filling
from .formats import read
from .layout import Layout
from .names import check_format, companion
from .sheet import Sheet
from .writing import beside, write_table

__all__ = [
    "Dataset",
    "Filling",
    "Layout",
    "Roles",
    "Sheet",
    "beside",
    "check_format",
    "companion",
    "read",
    "select",
    "write_table",
]
