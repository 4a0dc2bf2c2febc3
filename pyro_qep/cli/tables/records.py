"""Changing some fields of delimited text, and leaving every other character as it is."""

import csv
import re
from collections.abc import Iterator

# Text that a spreadsheet would run, where "-b" or "+44 20" would at most be shown wrongly.
_RUNS = re.compile(r'\s*"?\s*(?==|[-+@].*[(|!])', re.DOTALL)
_QUOTED = r'"(?:[^"]|"")*"'


def patched(lines: list[str], changes: dict[int, dict[int, str]], sep: str, new_sep: str) -> str:
    """``changes`` has the new fields by line number and position, as the reader counts them."""
    field = re.compile(
        rf"({_QUOTED}[^ ]*|[^ ]+)"
        if sep == " "
        else rf"(?:^|(?<={re.escape(sep)}))( *{_QUOTED}[^{re.escape(sep)}]*|[^{re.escape(sep)}]*)"
    )
    found = []
    for number, record in _records(lines, sep):
        body = record.lstrip("\ufeff").rstrip("\r\n")
        start = len(record) - len(record.lstrip("\ufeff"))
        if re.fullmatch(r'"?sep=."?', body):
            new = body.replace(sep, new_sep)
        else:
            new = _rewritten(field.split(body), changes.get(number, {}), sep, new_sep)
        found.append(record[:start] + new + record[start + len(body) :])
    return "".join(found)


def _records(lines: list[str], sep: str) -> Iterator[tuple[int, str]]:
    """Each one's last line's number, and its text: a quoted field can run over several."""
    bare = (line.lstrip("\ufeff") for line in lines)
    reader = csv.reader(bare, delimiter=sep, skipinitialspace=True)
    last = 0
    for _ in reader:
        yield reader.line_num, "".join(lines[last : reader.line_num])
        last = reader.line_num


def _rewritten(parts: list[str], changes: dict[int, str], sep: str, new_sep: str) -> str:
    """``parts`` alternates between what separates the fields, and the fields."""
    fields = parts[1::2]
    lacking = max(changes, default=-1) + 1 - len(fields)
    fields += [""] * lacking
    for place, text in changes.items():
        fields[place] = _quoted(text, new_sep)
    fields = [_RUNS.sub(r"\g<0>'", text, 1) if _RUNS.match(text) else text for text in fields]
    if new_sep != sep or lacking > 0:
        fields = [text.strip() for text in fields]
        return new_sep.join(
            text if text.startswith('"') else _quoted(text, new_sep) for text in fields
        )
    parts[1::2] = fields
    return "".join(parts)


def _quoted(text: str, sep: str) -> str:
    return '"' + text.replace('"', '""') + '"' if set(text) & {sep, '"', "\n"} else text
