"""The report's page, read without a browser."""

import base64
import json
from html.parser import HTMLParser

import numpy as np
import pandas as pd

_TYPES = {"Uint8Array": "u1", "Float32Array": "<f4", "Float64Array": "<f8"}
AWKWARD = [
    "</script><b id=leak>x</b>",
    "<!--<script>",
    'say "hi", it\'s &amp; more',
    "=1+1",
    "@SUM(A1)",
    "{{ 7 * 7 }} %{x} $y$",
    "Zoë\u2028東京",
]


def unpacked(array):
    return np.frombuffer(base64.b64decode(array[1]), _TYPES[array[0]])


class Page(HTMLParser):
    """``text`` is what it shows, and ``frame`` its columns, in the order of the table's rows."""

    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.parts = []
        self.feed(html)
        self.text = " ".join("".join(self.parts).split())
        columns = {}
        for column in self.data["columns"]:
            values = unpacked(column["values"]).astype(float)
            if "levels" in column:
                values = pd.Series(values).map(dict(enumerate(column["levels"])))
            columns[column["name"]] = values
        self.frame = pd.DataFrame(columns).sort_values("row")

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        if self.cdata_elem not in ("script", "style"):
            self.parts.append(text)
        elif self.tags[-1][1].get("id") == "data":
            self.data = json.loads(text)

    def group(self, name):
        return [column["name"] for column in self.data["columns"] if column["group"] == name]
