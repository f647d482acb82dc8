"""One table in several files: a list of them, a pattern, or a folder of Parquet parts."""

import dataclasses
import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from keras_bert.datafiles.tables.delimited import write_rows
from keras_bert.datafiles.tables.grid import extended_rows
from keras_bert.datafiles.tables.table import PART_ROWS, Extended, Table, TableFile, in_parts, is_blank
from keras_bert.errors import InputError
from keras_bert.storage import files

_MAY_LACK = ("label", "predicted_label")  # A table of rows to label adds these to those of its source.
_SPLIT = re.compile(r"(?<![a-z])(train|test|dev|val)(?:ing|id|idation)?(?![a-z])")


def named_files(paths: files.StrPath) -> list[str]:
    """Each file once. A folder that holds more than Parquet parts stays a folder."""
    found = []
    for path in files.split_paths(paths):
        is_pattern = glob.has_magic(path) and not files.gfile.exists(path)
        found += files.find_files([path]) if is_pattern else parquet_parts(path) or [path]
    return list(dict.fromkeys(found)) or [os.fspath(paths)]


def parquet_parts(folder: str) -> list[str]:
    listed = files.gfile.listdir(folder) if files.gfile.isdir(folder) else []
    names = sorted(name for name in listed if not name.startswith((".", "_")))  # Spark adds _SUCCESS.
    if not all(map(files.is_parquet, names)):
        return []
    if len(splits := sorted(set(_SPLIT.findall(" ".join(names).lower())))) > 1:
        raise InputError(f"{folder} has the splits {', '.join(splits)}. Name one by a pattern, such as '{splits[0]}*'.")
    return [os.path.join(folder, name) for name in names]


def open_each(paths: files.StrPath, open_one: Callable[[str], TableFile]) -> TableFile:
    opened = list(map(open_one, named_files(paths)))
    return opened[0] if len(opened) == 1 else SeveralFiles(paths, opened)


class SeveralFiles(TableFile):
    """They have the same columns, in any order and any format. The rows are written back as CSV."""

    suffix = ".csv"

    def __init__(self, path: files.StrPath, members: list[TableFile]) -> None:
        super().__init__(path)
        heads = {file: head for file in members if (head := next(file.parts(), None))}  # Spark writes empty parts.
        if not heads:
            raise InputError(f"{path} has no rows under its header.")
        first, *others = heads.values()
        for other in others:
            if _lacks_a_column(other, first) or _lacks_a_column(first, other):
                raise InputError(
                    f"{other.path} has the columns {other.listing()}, but {first.path} has {first.listing()}. "
                    "The files of one table need the same columns."
                )
            if other.class_names != first.class_names:
                raise InputError(f"{other.path} and {first.path} do not record the same class names.")
        self._members, self._names = list(heads), list(first.columns)
        self._names += [name for name in _MAY_LACK if not first.find(name) and any(head.find(name) for head in others)]
        self.is_raw_text = all(file.is_raw_text for file in members)

    def parts(self, size: int | None = PART_ROWS) -> Iterator[Table]:
        parts = (part for file in self._members for part in file.parts(size))
        for group in in_parts(parts, 1 if size else None):
            table = self._joined(group)
            yield dataclasses.replace(table, rows=list(table.flat_rows(self._names)))

    def read(self) -> Table:
        return self._joined([file.read() for file in self._members])

    def _joined(self, tables: list[Table]) -> Table:
        columns = {name: [cell for table in tables for cell in table.cells(name)] for name in self._names}
        lines = [line for table in tables for line in table.lines]
        paths = [table.path for table in tables for _ in table.lines]
        return dataclasses.replace(tables[0], path=self.path, columns=columns, lines=lines, paths=paths, rows=None)

    def write(self, stream: IO[bytes], parts: Iterable[Extended]) -> None:
        write_rows(stream, extended_rows(self._names, parts))


def _lacks_a_column(table: Table, other: Table) -> bool:
    """An empty one does not count, since a delimiter at the end of each line makes one."""
    absent = [name for name in other.columns if name not in (*table.columns, *_MAY_LACK) and not table.find(name)]
    return not all(is_blank(cell) for name in absent for cell in other.columns[name])
