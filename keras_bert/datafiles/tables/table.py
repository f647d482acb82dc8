"""A user's table, whatever its format: rows under named columns, read a part at a time and written back."""

import abc
import ast
import collections
import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple, TypeVar

from keras_bert.errors import InputError
from keras_bert.storage import files

T = TypeVar("T")
Cell = Any  # Text, or whatever else JSON, Parquet or a workbook holds.
PART_ROWS = 4096
_ALWAYS_FITS, _MOST_PADDING = 5_000_000, 10
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_PRINTED_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED}|\.\.\.)[,\s]*)*+\]", re.DOTALL)


@functools.lru_cache(4096)
def plain(name: str) -> str:
    """A name without letter case, spaces and punctuation, apart from the signs that tell C from C++ and C#."""
    return re.sub(r"[^\w+#]|_", "", name.casefold()).lstrip("+#")


def is_blank(cell: Cell) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float) and cell != cell)


def flat(cell: Cell) -> Cell:
    """A spreadsheet's cell cannot hold a list or an object, so those become JSON."""
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return "" if is_blank(cell) else cell


def room_for_cells(filled: int) -> int:
    """The most cells that a table with so many filled ones may be padded to."""
    return _ALWAYS_FITS + _MOST_PADDING * filled


def is_list(cell: Cell) -> bool:
    """Also a list of texts as JSON, Python or NumPy prints it, which is how pandas writes one into a CSV file."""
    return isinstance(cell, list) or (isinstance(cell, str) and bool(_PRINTED_LIST.fullmatch(cell.strip())))


def as_list(cell: Cell, where: str) -> list[Cell]:
    """A cell that is no list is a list of one."""
    if not isinstance(cell, str) or not is_list(cell):
        return cell if isinstance(cell, list) else [cell]
    entries = re.findall(rf"{_QUOTED}|\.\.\.", cell, re.DOTALL)
    if "..." in entries:
        raise InputError(f"{where}: NumPy has left out the middle of this list. Write it with json.dumps.")
    with files.reading(f"{where},", "a list"):
        return [json.loads(each, strict=False) if _is_json(each) else ast.literal_eval(each) for each in entries]


def _is_json(quoted: str) -> bool:
    return quoted[0] == '"' and not re.search(r"\\[xU']", quoted)


@dataclasses.dataclass(frozen=True)
class Table:
    """Some or all of a table's rows. `lines` has each one's number, and `rows` holds them as the file does."""

    path: str
    columns: Mapping[str, list[Cell]]
    lines: Sequence[int]
    rows: Any = None
    repeated: frozenset[str] = frozenset()  # Names that the header has more than once.
    paths: Sequence[str] = ()  # Each row's file, if they are from several.
    class_names: Mapping[str, list[str]] = dataclasses.field(default_factory=dict)  # Of columns that hold class ids.

    def where(self, row: int) -> str:
        """The file and the line of a row."""
        return f"{self.paths[row] if self.paths else self.path}, line {self.lines[row]}"

    def find(self, name: str) -> str | None:
        """The column of exactly that name, or else the only one that is spelled like it."""
        if name in self.repeated:
            alike = [name, name]
        elif name in self.columns:
            return name
        else:
            alike = [each for each in self.columns if each.strip().casefold() == name.casefold()]
            alike = alike or [each for each in self.columns if plain(each) == plain(name) != ""]
            alike += self.repeated.intersection(alike)
        if len(alike) > 1:
            raise InputError(
                f"{self.path}: two columns are called {name!r} ({alike[0]!r} and {alike[1]!r}). "
                "Rename one, or give the exact name or the number of the one that you mean."
            )
        return alike[0] if alike else None

    def cells(self, name: str) -> list[Cell]:
        """A column's cells, which are all None if these rows lack it."""
        found = name if name in self.columns else self.find(name)
        return [None] * len(self.lines) if found is None else self.columns[found]

    def without(self, rows: set[int]) -> "Table":
        if not rows:
            return self
        kept = [row not in rows for row in range(len(self.lines))]
        columns = {name: list(itertools.compress(cells, kept)) for name, cells in self.columns.items()}
        lines, paths = list(itertools.compress(self.lines, kept)), list(itertools.compress(self.paths, kept))
        return dataclasses.replace(self, columns=columns, lines=lines, paths=paths, rows=None)

    def flat_rows(self, names: Iterable[str]) -> Iterator[list[Cell]]:
        """These columns of each row, to write into a CSV file."""
        columns = [self.columns.get(name, [None] * len(self.lines)) for name in names]
        return (list(map(flat, row)) for row in zip(*columns, strict=True))

    def listing(self) -> str:
        return ", ".join(f"{name:.40}" for name in list(self.columns)[:20])


def column_names(header: Sequence[str]) -> tuple[list[str], frozenset[str]]:
    """A distinct name for each column, and the names that the header repeats."""
    names = [name.strip() or f"column {index + 1}" for index, name in enumerate(header)]
    repeated = frozenset(name for name, count in collections.Counter(names).items() if count > 1)
    firsts = {name: index for index, name in reversed(list(enumerate(names)))}
    return [name if firsts[name] == index else f"{name} ({index})" for index, name in enumerate(names)], repeated


def in_parts(items: Iterable[T], size: int | None) -> Iterator[list[T]]:
    remaining = iter(items)
    while part := list(itertools.islice(remaining, size)):
        yield part


class Extended(NamedTuple):
    """Rows of a table, and further columns to write beside them."""

    table: Table
    added: dict[str, list[Cell]]
    examples: dict[str, Cell]  # Of each added column, since a list that is empty does not show its type.


class TableFile(abc.ABC):
    """A table in one format. It can be read any number of times."""

    suffix: str  # Of the files that `write` makes.
    is_raw_text = False

    def __init__(self, path: files.StrPath) -> None:
        self.path = str(path)

    @abc.abstractmethod
    def parts(self, size: int | None = PART_ROWS) -> Iterator[Table]:
        """Every row, empty ones too, `size` at a time or all at once."""

    @abc.abstractmethod
    def write(self, stream: IO[bytes], parts: Iterable[Extended]) -> None:
        """Writes the rows as they were read, and the added columns after their own."""

    def read(self) -> Table:
        """All the rows that hold an example."""
        table = self.first_part(None)
        empty = set(range(len(table.lines)))
        for name in table.columns:
            if empty:
                empty -= {row for row, cell in enumerate(table.columns[name]) if not is_blank(cell)}
        if len(empty) == len(table.lines):
            raise InputError(f"{self.path} has no rows under its header.")
        return table.without(empty)

    def first_part(self, size: int | None = PART_ROWS) -> Table:
        table = next(self.parts(size), None)
        if table is None:
            raise InputError(f"{self.path} has no rows under its header.")
        return table
