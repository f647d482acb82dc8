"""Parquet files."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, TYPE_CHECKING

from keras_bert.datafiles.tables.table import PART_ROWS, Cell, Extended, Table, TableFile, column_names, in_parts
from keras_bert.storage import files

if TYPE_CHECKING:
    import pyarrow


class Parquet(TableFile):
    """Rows are numbered from 1, as if they were lines. Columns are written back with the types that they had."""

    suffix = ".parquet"

    def parts(self, size: int | None = PART_ROWS) -> Iterator[Table]:
        import pyarrow

        batches = files.read_parquet(self.path, size or PART_ROWS)
        first = 1
        for group in in_parts(batches, 1 if size else None):
            rows = pyarrow.Table.from_batches(group)
            names, repeated = column_names(rows.column_names)
            columns, lines = _Columns(self.path, names, rows), range(first, first + len(rows))
            yield Table(self.path, columns, lines, rows, repeated, class_names=_class_names(self.path, rows))
            first += len(rows)

    def write(self, stream: IO[bytes], parts: Iterable[Extended]) -> None:
        import pyarrow
        from pyarrow import parquet

        with contextlib.ExitStack() as stack:
            writer = None
            for table, added, examples in parts:
                rows = table.rows
                for name, cells in added.items():
                    rows = rows.append_column(name, pyarrow.array(cells, pyarrow.infer_type([examples[name]])))
                writer = writer or stack.enter_context(parquet.ParquetWriter(stream, rows.schema))
                writer.write_table(rows)


def _class_names(path: str, rows: "pyarrow.Table") -> dict[str, list[str]]:
    """Hugging Face's `datasets` stores a class as its id, and the names in the file's metadata."""
    found = {}
    with files.reading(path, "Parquet"):
        recorded = json.loads((rows.schema.metadata or {}).get(b"huggingface", "{}"))
        for name, feature in recorded.get("info", {}).get("features", {}).items():
            entry = feature[0] if isinstance(feature, list) else feature.get("feature", feature)  # Of a list of ids.
            if isinstance(entry, dict) and entry.get("_type") == "ClassLabel" and entry.get("names"):
                found[name] = entry["names"]
    return found


class _Columns(Mapping[str, list[Cell]]):
    """Makes Python values only of the columns that are asked for."""

    def __init__(self, path: str, names: list[str], rows: "pyarrow.Table") -> None:
        self._path, self._arrays = path, dict(zip(names, rows.columns, strict=True))

    def __getitem__(self, name: str) -> list[Cell]:
        import pyarrow

        array = self._arrays[name]
        with files.reading(self._path, "Parquet"):
            if pyarrow.types.is_temporal(array.type):  # Python's own types have no nanoseconds.
                array = array.cast(pyarrow.string())
            return list(array.to_pylist())

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)
