"""The English that every Python has: the language reference, and the docstrings of the standard library."""

import ast
import pathlib
import pydoc_data.topics
import re
import sysconfig
import tokenize
from collections.abc import Iterator

_DEFINITIONS = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def documents() -> Iterator[str]:
    """One for each help topic and each module, with a paragraph of prose on each line and none twice."""
    seen: set[str] = set()
    for text in (*(topic for _, topic in sorted(pydoc_data.topics.topics.items())), *_docstrings()):
        paragraphs = dict.fromkeys(" ".join(block.split()) for block in text.split("\n\n"))
        prose = [paragraph for paragraph in paragraphs if _is_prose(paragraph) and paragraph not in seen]
        seen.update(prose)
        if prose:
            yield "\n".join(prose)


def _docstrings() -> Iterator[str]:
    """The modules are parsed, never imported."""
    for path in sorted(pathlib.Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py")):
        with tokenize.open(path) as source:
            nodes = [node for node in ast.walk(ast.parse(source.read())) if isinstance(node, _DEFINITIONS)]
        yield "\n\n".join(ast.get_docstring(node) or "" for node in nodes)


def _is_prose(paragraph: str) -> bool:
    return paragraph.endswith((".", ":")) and not re.search(r">>>|--|==|\|", paragraph)
