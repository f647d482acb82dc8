"""Which of a table's columns are the text, and which the label."""

import collections
import dataclasses
import itertools

from keras_bert.datafiles.fields import LABEL_NAMES, PAIR_NAMES, TEXT_NAMES
from keras_bert.datafiles.tables.grid import Header
from keras_bert.datafiles.tables.table import Cell, Table, is_blank, is_list, plain
from keras_bert.errors import InputError
from keras_bert.storage import files

_ALL_TEXT_NAMES = (*TEXT_NAMES, *itertools.chain(*PAIR_NAMES))


@dataclasses.dataclass(frozen=True)
class Columns:
    """Which columns hold what, each by its name or by its number from 0. Whatever is None is guessed.

    Several label columns, of 0 and 1, mean multi-label. `header` says whether a CSV file or a workbook has one.
    """

    text_column: str | None = None
    text_b_column: str | None = None
    label_column: str | None = None
    task_type: str | None = None
    header: bool | None = None
    sheet: str | None = None

    def expected_header(self) -> Header:
        texts = dict.fromkeys(files.split_list(f"{self.text_column or ''},{self.text_b_column or ''}"), _ALL_TEXT_NAMES)
        labels = dict.fromkeys(files.split_list(self.label_column or ""), LABEL_NAMES)
        given = texts | labels
        by_number = {int(name): usual for name, usual in given.items()} if all(map(str.isdecimal, given)) else {}
        whole = filter(None, (self.text_column, self.text_b_column, self.label_column))  # A name may hold a comma.
        names = [name for name in (*given, *whole) if not name.replace(",", "").isdecimal()]
        return Header([*names, *_ALL_TEXT_NAMES, *LABEL_NAMES], by_number, self.header, self.sheet)

    def find_texts(self, table: Table) -> list[str]:
        second = [named_column(table, self.text_b_column, "text_b_column")] if self.text_b_column else []
        if self.text_column:
            return [named_column(table, self.text_column, "text_column"), *second]
        for pair in PAIR_NAMES:
            found = [table.find(name) or "" for name in pair] if table.find(pair[1]) else [""]
            if all(found) and second in ([], found[1:]):
                return found
        if (text := table.find("text")) and text not in second:
            return [text, *second]
        known = [name for name in map(table.find, TEXT_NAMES) if name and name not in second]
        candidates = known or [name for name in table.columns if name not in second and _is_wordy(table.columns[name])]
        # A first line that is a sentence, or stands above the only column, may be a text and no header.
        if len(candidates) != 1 or (not known and (len(candidates[0].split()) > 2 or len(table.columns) == 1)):
            raise InputError(
                f"{table.path}: cannot tell which column is the text. Name it with --text_column or, if the file has "
                f"no header, give its number from 0. Its columns are: {table.listing()}."
            )
        return [named_column(table, candidates[0], "text_column"), *second]

    def find_labels(self, table: Table, text_names: list[str]) -> list[str]:
        if self.label_column:
            names = [self.label_column] if table.find(self.label_column) else files.split_list(self.label_column)
            return [named_column(table, name, "label_column") for name in names]
        known = [name for name in map(table.find, LABEL_NAMES) if name and name not in text_names]
        if len(known) > 1 and plain(known[0]) not in ("label", "labels"):
            raise InputError(f"{table.path}: the label may be any of {', '.join(known)}. Name one with --label_column.")
        return known[:1]


def joined_columns(table: Table, text_column: str | None, text_b_column: str | None) -> dict[str, list[str]]:
    """The columns behind each of the two that names several, as `subject,body` does."""
    return {
        names: [named_column(table, name, flag) for name in files.split_list(names)]
        for flag, names in {"text_column": text_column, "text_b_column": text_b_column}.items()
        if names and "," in names and not table.find(names)
    }


def with_joined(table: Table, joined: dict[str, list[str]]) -> Table:
    """Adds a column for each entry, which holds the texts of its columns with a space between them."""
    added = {}
    for name, sources in joined.items():
        rows = zip(*(texts_in(table, source) for source in sources), strict=True)
        added[name] = [" ".join(filter(None, map(str.strip, row))) for row in rows]
    return dataclasses.replace(table, columns=collections.ChainMap(added, table.columns))  # type: ignore[arg-type]


def texts_in(table: Table, name: str) -> list[str]:
    """A column as text, exactly as it is. An empty cell is an empty text."""
    cells = table.cells(name)
    if len(cells) > 1 and all(isinstance(cell, str) and is_list(cell) for cell in cells):
        raise InputError(f"{table.path}: each cell of {name} is a list. Give each text a row of its own.")
    return [as_text(cell, table, row) for row, cell in enumerate(cells)]


def as_text(cell: Cell, table: Table, row: int) -> str:
    if isinstance(cell, str):
        return cell if cell.isascii() else cell.encode(errors="replace").decode()  # JSON can spell half a character.
    if isinstance(cell, list | dict):
        raise InputError(f"{table.where(row)}: the text is a {type(cell).__name__}. Give each text a row of its own.")
    if isinstance(cell, bytes):
        with files.reading(f"{table.where(row)},", "UTF-8"):
            return cell.decode()
    return "" if is_blank(cell) else str(cell)


def named_column(table: Table, name: str, flag: str) -> str:
    if found := table.find(name):
        return found
    if name.isdecimal() and int(name) < len(table.columns):
        return list(table.columns)[int(name)]
    raise InputError(f"{table.path} has no column {name!r} (--{flag}). Its columns are: {table.listing()}.")


def _is_wordy(cells: list[Cell]) -> bool:
    return sum(isinstance(cell, str) and len(cell.split()) > 2 for cell in cells) > len(cells) / 2
