"""Which class reads a table."""

import itertools
import re

from keras_bert import files
from keras_bert.tasks.tables.delimited import Delimited
from keras_bert.tasks.tables.folders import ClassFolders
from keras_bert.tasks.tables.grid import Header
from keras_bert.tasks.tables.json_rows import JsonRows
from keras_bert.tasks.tables.parquet import Parquet
from keras_bert.tasks.tables.table import TableFile
from keras_bert.tasks.tables.text_lines import TextLines
from keras_bert.tasks.tables.workbook import Workbook

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")


def open_table(path: files.StrPath, header: Header) -> TableFile:
    """Parquet files and workbooks are known by their names, and JSON is told from CSV by its start."""
    if files.gfile.isdir(path):
        return ClassFolders(path)
    if files.is_parquet(path):
        return Parquet(path)
    if files.suffix(path) in WORKBOOK_SUFFIXES:
        return Workbook(path, header)
    lines = TextLines(path)
    return JsonRows(lines) if is_json(lines) else Delimited(lines, header)


def is_json(lines: TextLines) -> bool:
    first = lines.first.strip()
    head = [first] if files.suffix(lines.path) in (".csv", ".tsv") else itertools.islice(lines, 3)
    opens_object = any(re.match(r'\s*\{\s*"', line) for line in head)
    return opens_object or first in ("[", "{") or bool(re.match(r"\[\s*\{", first))
