"""Reading the files people have, and writing results that stay text in a spreadsheet."""

from .columns import Dataset, Roles, select
from .formats import read
from .layout import Layout
from .writing import beside, write_csv

__all__ = ["Dataset", "Layout", "Roles", "beside", "read", "select", "write_csv"]
