"""How a file is laid out."""

from dataclasses import dataclass, field


@dataclass
class Layout:
    """What a user may say about a file. ``None`` is "work it out"; header row 0 is no header."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    case: str | None = None
    header_row: int | None = None
    skip_footer: int = 0
    sheet: str | None = None
    na: list[str] = field(default_factory=list)
    skip_rows: list[int] = field(default_factory=list)
    keep_rows: list[int] = field(default_factory=list)
    keep_columns: list[str] = field(default_factory=list)
    keep_value: list[float] = field(default_factory=list)
