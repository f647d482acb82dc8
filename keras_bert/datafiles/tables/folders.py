"""A folder for each class with a file for each text, as the IMDB reviews have."""

import logging
import os
from collections.abc import Iterable, Iterator
from typing import IO

from keras_bert.datafiles.tables.delimited import write_rows
from keras_bert.datafiles.tables.grid import extended_rows
from keras_bert.datafiles.tables.table import PART_ROWS, Extended, Table, TableFile, in_parts
from keras_bert.errors import InputError
from keras_bert.storage import files

logger = logging.getLogger(__name__)

_COLUMNS = ("file", "text", "label")
_UNLABELLED = "unsup"  # IMDB's name for its reviews that have no label.
_TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx")


class ClassFolders(TableFile):
    """A folder with no folders in it holds texts with no label. The rows are written back as CSV."""

    suffix = ".csv"

    def __init__(self, path: files.StrPath) -> None:
        super().__init__(path)
        classes, loose = self._entries("")
        if classes and (left_out := loose + [name for name in classes if name == _UNLABELLED]):
            logger.warning(
                "%s: %d entries are no class and are left out: %.200s.", path, len(left_out), ", ".join(left_out)
            )
        self._files = [] if classes else [(name, "") for name in loose]
        for label in (name for name in classes if name != _UNLABELLED):
            inner, names = self._entries(label)
            if inner:
                raise InputError(
                    f"{os.path.join(path, label)} holds folders. Name the folder that has a folder for each class."
                )
            self._files += [(os.path.join(label, name), label) for name in names]
        if not self._files:
            raise InputError(f"{path} holds no files.")
        if tables := [name for name, _ in self._files if files.suffix(name) in _TABLE_SUFFIXES]:
            raise InputError(
                f"{path} is a folder with a table in it, {tables[0]}. Name its tables, or a folder of texts."
            )

    def _entries(self, inner: str) -> tuple[list[str], list[str]]:
        """The visible folders and files."""
        folder = os.path.join(self.path, inner)
        names = sorted(name.rstrip("/") for name in files.gfile.listdir(folder) if not name.startswith("."))
        folders = [name for name in names if files.gfile.isdir(os.path.join(folder, name))]
        return folders, sorted(set(names) - set(folders))

    def parts(self, size: int | None = PART_ROWS) -> Iterator[Table]:
        for part in in_parts(enumerate(self._files, 1), size):
            rows = [[name, files.read_text(os.path.join(self.path, name)), label] for _, (name, label) in part]
            columns = dict(zip(_COLUMNS, map(list, zip(*rows, strict=True)), strict=True))
            yield Table(self.path, columns, [number for number, _ in part], rows)

    def write(self, stream: IO[bytes], parts: Iterable[Extended]) -> None:
        write_rows(stream, extended_rows(list(_COLUMNS), parts))
