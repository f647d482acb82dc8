"""The one door for users' files: which class reads each. A new format is a `TableFile` and a line in `BY_SUFFIX`."""

import itertools
import re
from collections.abc import Callable

from keras_bert.datafiles.tables.delimited import Delimited
from keras_bert.datafiles.tables.folders import ClassFolders
from keras_bert.datafiles.tables.grid import Header
from keras_bert.datafiles.tables.json_rows import FASTTEXT_LABEL, FastText, JsonRows
from keras_bert.datafiles.tables.parquet import Parquet
from keras_bert.datafiles.tables.several import open_each
from keras_bert.datafiles.tables.table import TableFile
from keras_bert.datafiles.tables.text_lines import TextLines
from keras_bert.datafiles.tables.workbook import Workbook
from keras_bert.storage import files

BY_SUFFIX: dict[str, Callable[[files.StrPath, Header], TableFile]] = {  # The formats that their names alone tell.
    **dict.fromkeys([".parquet", ".pq"], lambda path, header: Parquet(path)),
    **dict.fromkeys([".xlsx", ".xlsm"], Workbook),
}
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
DELIMITED_SUFFIXES = (".csv", ".tsv")


def open_file(path: files.StrPath, header: Header) -> TableFile | TextLines:
    """A table if the file's name says so, or if it begins as JSON or fastText's lines do. Otherwise its lines."""
    if files.gfile.isdir(path):
        return ClassFolders(path)
    if files.suffix(path) in BY_SUFFIX:
        return BY_SUFFIX[files.suffix(path)](path, header)
    lines = TextLines(path)
    if is_json(lines):
        return JsonRows(lines)
    if files.suffix(path) in DELIMITED_SUFFIXES:
        return Delimited(lines, header)
    return FastText(lines) if FASTTEXT_LABEL.search(lines.first) and not header.by_number else lines


def open_table(paths: files.StrPath, header: Header) -> TableFile:
    """For where only a table will do. It may be in several files."""

    def open_one(path: str) -> TableFile:
        found = open_file(path, header)
        return Delimited(found, header) if isinstance(found, TextLines) else found

    return open_each(paths, open_one)


def is_json(lines: TextLines) -> bool:
    first = lines.first.strip()
    head = [first] if files.suffix(lines.path) in DELIMITED_SUFFIXES else itertools.islice(lines, 3)
    opens_object = any(re.match(r'\s*\{\s*"', line) for line in head)
    return opens_object or first in ("[", "{") or bool(re.match(r"\[\s*\{", first))
