"""SWAG's file format: a first sentence, the start of a second, and endings to choose from."""

import re
from typing import NamedTuple

from keras_bert.datafiles.columns import texts_in
from keras_bert.datafiles.tables.formats import open_table
from keras_bert.datafiles.tables.grid import Header
from keras_bert.datafiles.tables.table import Table, plain
from keras_bert.datafiles.unlabelled import Unlabelled
from keras_bert.errors import InputError
from keras_bert.storage import files

Questions = tuple[list[str], list[list[str]]]  # Texts, and the choices for each.
_NAMES = ("sent1", "ending0")


class Choices(NamedTuple):
    name: str
    texts: list[str]
    choices: list[list[str]]
    labels: list[int] | None

    def require_labels(self) -> list[int]:
        if self.labels is None:
            raise InputError(f"{self.name} has no labels, so it can be predicted but not trained on or scored.")
        return self.labels


def read_swag(path: files.StrPath, sheet: str | None = None) -> Choices:
    """Takes `sent1`, an optional `sent2` that starts every choice, `ending0` and up, and an optional `label`."""
    table = open_table(path, Header(_NAMES, sheet=sheet)).read()
    texts, choices = _questions(table, _count_endings(table))
    labels = [label.removesuffix(".0") for label in _column(table, "label")]
    if all(label in ("", "-1") for label in labels):
        return Choices(str(path), texts, choices, None)
    for row, (label, endings) in enumerate(zip(labels, choices, strict=True)):
        if not (label.isdecimal() and int(label) < len(endings) and endings[int(label)]):
            raise InputError(f"{table.where(row)}: the label {label!r} is not the number of an ending, counted from 0.")
    return Choices(str(path), texts, choices, list(map(int, labels)))


def open_swag(path: files.StrPath, sheet: str | None = None) -> Unlabelled[Questions]:
    """A table's questions, to predict without holding them all."""
    file = open_table(path, Header(_NAMES, sheet=sheet))
    count = max(map(_count_endings, file.parts()), default=0) or _count_endings(file.first_part())
    return Unlabelled(file, lambda table: _questions(table, count))


def _count_endings(table: Table) -> int:
    numbers = {int(match[1]) for name in table.columns if (match := re.fullmatch(r"ending(\d+)", plain(name)))}
    if not table.find("sent1") or len(numbers) < 2:
        raise InputError(
            f"{table.path} needs the columns sent1, ending0, ending1 and so on, but has {table.listing()}."
        )
    if missing := set(range(len(numbers))) - numbers:
        raise InputError(
            f"{table.path} has ending{max(numbers)} but no ending{min(missing)}. Number them from 0, with no gap."
        )
    return len(numbers)


def _questions(table: Table, count: int) -> Questions:
    endings = [_column(table, f"ending{index}") for index in range(count)]
    rows = zip(_column(table, "sent2"), *endings, strict=True)
    return _column(table, "sent1"), [[f"{start} {end}".strip() if end else "" for end in ends] for start, *ends in rows]


def _column(table: Table, name: str) -> list[str]:
    return [text.strip() for text in texts_in(table, table.find(name) or name)]
