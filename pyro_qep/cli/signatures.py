"""The estimators' options, read from their source, since importing them would wait for torch."""

import ast
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_PARAMETER = re.compile(r"^:param (\w+): (.*(?:\n +.*)*)", re.MULTILINE)


@dataclass(frozen=True)
class Option:
    default: object
    help: str


@cache
def options_of(target: str) -> dict[str, Option]:
    """The parameters that have a default. One that is not described takes ``QEPLVM``'s words."""
    paths = [*_PACKAGE.glob("estimators/*.py"), *_PACKAGE.glob("*.py")]
    sources = (path.read_text("utf-8") for path in paths)
    source = next(text for text in sources if re.search(rf"^(class|def) {target}\b", text, re.M))
    function = _named(ast.parse(source), target)
    described = {} if target == "QEPLVM" else {n: o.help for n, o in options_of("QEPLVM").items()}
    for name, text in _PARAMETER.findall(ast.get_docstring(function) or ""):
        described[name] = " ".join(text.replace("`", "").replace('"', "'").split())
    if isinstance(function, ast.ClassDef):
        function = _named(function, "__init__")
    assert isinstance(function, ast.FunctionDef)
    given = function.args
    names = [*given.args[len(given.args) - len(given.defaults) :], *given.kwonlyargs]
    return {
        name.arg: Option(ast.literal_eval(default), described.get(name.arg, ""))
        for name, default in zip(names, [*given.defaults, *given.kw_defaults], strict=True)
        if default is not None
    }


def _named(
    parent: ast.Module | ast.ClassDef | ast.FunctionDef, name: str
) -> ast.ClassDef | ast.FunctionDef:
    kinds = ast.ClassDef, ast.FunctionDef
    return next(node for node in parent.body if isinstance(node, kinds) and node.name == name)
