"""Labelled texts for a classifier, and finding them in a user's table."""

import dataclasses
import logging
from typing import Any, NamedTuple

from keras_bert import files
from keras_bert.errors import InputError
from keras_bert.tasks.fields import LABEL_NAMES, PAIR_NAMES, TEXT_NAMES
from keras_bert.tasks.label_cells import label_name, read_labels
from keras_bert.tasks.label_space import CLASSES
from keras_bert.tasks.tables import Table, plain, read_table

logger = logging.getLogger(__name__)


class Examples(NamedTuple):
    """`labels` are names, lists of names or scores, as `task_type` says, or None if the file has none."""

    name: str
    texts: tuple[list[str], ...]
    labels: list[Any] | None
    task_type: str = CLASSES
    label_names: tuple[str, ...] = ()

    def require_labels(self) -> list[Any]:
        if self.labels is None:
            raise InputError(
                f"{self.name} has no labels (they are absent or all -1), so it can be predicted but not trained on or "
                "scored. If they are in a column, name it with --label_column."
            )
        return self.labels


@dataclasses.dataclass(frozen=True)
class Columns:
    """Which columns hold what. Whatever is None is guessed. Several label columns, of 0 and 1, mean multi-label."""

    text_column: str | None = None
    text_b_column: str | None = None
    label_column: str | None = None
    task_type: str | None = None


def read_examples(path: files.StrPath, columns: Columns | None = None, labelled: bool = True) -> Examples:
    """Reads a CSV, TSV or JSON Lines file. Unless `labelled`, any labels in it are passed over."""
    columns = columns or Columns()
    given = [name for name in (columns.text_column, columns.text_b_column, columns.label_column) if name]
    table = read_table(path, [*given, *TEXT_NAMES, *LABEL_NAMES, *(name for pair in PAIR_NAMES for name in pair)])
    text_names = _text_columns(table, columns)
    label_names = _label_columns(table, columns, text_names) if labelled else []
    texts = tuple([_text(value, table, row) for row, value in enumerate(table.columns[name])] for name in text_names)
    found = f"text in {' and '.join(text_names)}" + (f", labels in {', '.join(label_names)}" if label_names else "")
    logger.info("%s: %d rows, %s.", path, len(table.lines), found)
    if not all(map(any, texts)):
        raise InputError(f"{path}: a text column is empty in every row. Check --text_column: it is {text_names}.")
    found_labels = read_labels(table, label_names, columns.task_type)
    return Examples(table.path, texts, *found_labels) if found_labels else Examples(table.path, texts, None)


def _named(table: Table, name: str, flag: str) -> str:
    if (found := table.find(name)) is None:
        raise InputError(f"{table.path} has no column {name!r} (--{flag}). Its columns are: {_listing(table)}.")
    return found


def _listing(table: Table) -> str:
    return ", ".join(f"{name:.40}" for name in list(table.columns)[:20])


def _text_columns(table: Table, columns: Columns) -> list[str]:
    second = [_named(table, columns.text_b_column, "text_b_column")] if columns.text_b_column else []
    if columns.text_column:
        return [_named(table, columns.text_column, "text_column"), *second]
    for pair in PAIR_NAMES:
        if all(found := [table.find(name) or "" for name in pair]) and second in ([], found[1:]):
            return found
    known = [name for name in map(table.find, TEXT_NAMES) if name and name not in second]
    wordy = [
        name
        for name, cells in table.columns.items()
        if name not in second
        and sum(isinstance(cell, str) and len(cell.split()) > 2 for cell in cells) > len(cells) / 2
    ]
    candidates = known[:1] if known and (len(known) == 1 or plain(known[0]) == "text") else known or wordy
    if len(candidates) != 1 or (not known and len(candidates[0].split()) > 2):  # A sentence is no name: no header.
        raise InputError(
            f"{table.path}: cannot tell which column is the text. The file needs a header row; "
            f"name the column with --text_column. Its columns are: {_listing(table)}."
        )
    return [*candidates, *second]


def _label_columns(table: Table, columns: Columns, text_names: list[str]) -> list[str]:
    if columns.label_column:
        names = [columns.label_column] if table.find(columns.label_column) else files.split_list(columns.label_column)
        return [_named(table, name, "label_column") for name in names]
    known = [name for name in map(table.find, LABEL_NAMES) if name and name not in text_names]
    if len(known) > 1 and plain(known[0]) not in ("label", "labels"):
        raise InputError(f"{table.path}: the label may be any of {', '.join(known)}. Name one with --label_column.")
    others = [
        name
        for name, cells in table.columns.items()
        if name not in text_names and any(map(label_name, cells)) and len(set(map(label_name, cells))) <= len(cells) / 2
    ]
    return known[:1] or (others if len(others) == 1 else [])


def _text(value: Any, table: Table, row: int) -> str:
    if value is None or isinstance(value, list | dict):
        raise InputError(f"{table.path}, line {table.lines[row]}: the text is missing or is not text.")
    return str(value).strip()
