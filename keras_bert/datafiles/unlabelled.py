"""A table to predict, of any size: it is read a part at a time, and written back with the predictions beside it."""

import itertools
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from keras_bert.datafiles.tables.table import Cell, Extended, Table, TableFile
from keras_bert.storage import files

X = TypeVar("X")
Added = dict[str, list[Cell]]


class Unlabelled(Generic[X]):
    """`inputs_of` picks what a model reads from some rows.

    The file is read through at once, so that a fault in its last row is found before any training.
    """

    def __init__(self, file: TableFile, inputs_of: Callable[[Table], X]) -> None:
        self.file, self.name, self.inputs_of = file, file.path, inputs_of
        self.count = 0
        self.names: dict[str, None] = {}  # Of its own columns, in order.
        for table in file.parts():
            inputs_of(table)
            self.count += len(table.lines)
            self.names |= dict.fromkeys(table.columns)

    def parts(self) -> Iterator[X]:
        return map(self.inputs_of, self.file.parts())

    def write(self, stem: str, predict: Callable[[X], Added], examples: dict[str, Cell]) -> str:
        """Writes each row with the columns that `predict` gives, in the input's format, and returns the file's path.

        Args:
            stem: The path without its ending.
            predict: Gives a cell of each new column for each row of a part.
            examples: A cell of each new column, which shows its type.
        """
        names = {name: self._unused(name) for name in examples}
        typed = {names[name]: cell for name, cell in examples.items()}

        def extend(table: Table) -> Extended:
            added = predict(self.inputs_of(table))
            return Extended(table, {names[name]: added[name] for name in names}, typed)

        path = stem + self.file.suffix
        with files.atomic_stream(path) as stream:
            self.file.write(stream, map(extend, self.file.parts()))
        return path

    def _unused(self, name: str) -> str:
        candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        return next(each for each in candidates if each not in self.names)
