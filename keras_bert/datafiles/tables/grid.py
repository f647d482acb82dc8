"""What CSV files and workbooks share: rows of cells, with a header somewhere near the top, or none."""

import abc
import collections
import dataclasses
import itertools
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from keras_bert.datafiles.tables.table import (
    PART_ROWS,
    Cell,
    Extended,
    Table,
    TableFile,
    column_names,
    flat,
    in_parts,
    is_blank,
    plain,
    room_for_cells,
)
from keras_bert.errors import InputError

logger = logging.getLogger(__name__)

HEAD_ROWS = 50


class Row(NamedTuple):
    line: int
    cells: list[Cell]

    @property
    def filled(self) -> int:
        return sum(not is_blank(cell) for cell in self.cells)

    @property
    def texts(self) -> list[str]:
        return ["" if cell is None else str(cell).strip() for cell in self.cells]


@dataclasses.dataclass(frozen=True)
class Header:
    """How to know a table's header.

    Args:
        names: It is likely to have one of these.
        by_number: For the columns that the user gave by number, the names that they usually have.
        present: Whether there is one. By default there is, unless columns are given by number and none of those
            begins with a usual name.
        sheet: Of a workbook. By default, the only one that has such a header.
    """

    names: Collection[str]
    by_number: Mapping[int, Collection[str]] = dataclasses.field(default_factory=dict)
    present: bool | None = None
    sheet: str | None = None

    def count_names(self, row: Row) -> int:
        return len(set(map(plain, self.names)).intersection(map(plain, row.texts)))

    def names_in(self, line: str) -> list[str]:
        """Its known names, if it is cut at every usual delimiter."""
        known = set(map(plain, self.names))
        return [cell for cell in re.split("[,\t;|]", line.strip()) if plain(cell) in known]

    def heads_tabs(self, line: str) -> bool:
        """Whether a line of text is plainly the header of a table with tabs, as Excel's .txt files have."""
        cells = line.strip().split("\t")
        return len(cells) > 1 and any(plain(cell) in map(plain, self.names) for cell in cells)

    def first_row(self, head: Sequence[Row]) -> Row:
        """The row with which the table begins, below any title: the first with most known names, or of full width."""
        if self.present is False:
            return head[0]
        filled = [row for row in head if row.filled]
        [(usual, _)] = collections.Counter(row.filled for row in filled).most_common(1)
        wide = [row for row in filled if row.filled >= usual]
        last_chance = wide[:3][-1].line  # Further down, a known name is more likely somebody's text.
        named = [row for row in filled if row.line <= last_chance and self.count_names(row)]
        named = [row for row in named if row.filled > 1 or usual == 1 or row is filled[0]]  # The others are titles.

        def likelihood(row: Row) -> tuple[int, bool]:
            is_like_a_title = row.filled == 1 < usual and bool(row.texts[0])
            return self.count_names(row), not is_like_a_title

        return max(named, key=likelihood, default=wide[0])

    def is_header(self, row: Row) -> bool:
        if self.present is not None:
            return self.present
        places = {index: usual for index, usual in self.by_number.items() if index < len(row.cells)}
        past_the_end = self.by_number.keys() - places
        is_a_name = any(str(number) in row.texts for number in past_the_end)  # Such as 2024.
        if is_a_name or not places:
            return True
        numbered = [text for text in row.texts if text]
        if numbered == [str(index) for index in range(len(numbered))]:  # As pandas writes unnamed columns.
            return True
        return any(plain(row.texts[index]) in map(plain, usual) for index, usual in places.items())


class Grid(TableFile):
    """A subclass calls `locate` when it has read the first rows."""

    too_wide_advice = "Give every column a name."

    def locate(self, head: Sequence[Row], header: Header) -> None:
        first = header.first_row(head)
        self.header = first if header.is_header(first) else None
        self.first_line = first.line if self.header else head[0].line
        self.width = len(first.cells) if self.header else max(len(row.cells) for row in head)
        if not self.header:
            logger.info("%s is read as having no header. If it has one, pass --header.", self.path)

    @abc.abstractmethod
    def rows(self) -> Iterator[Row]:
        """From `first_line` on."""

    def parts(self, size: int | None = PART_ROWS) -> Iterator[Table]:
        names, repeated = column_names(self.header.texts if self.header else list(map(str, range(self.width))))
        for part in in_parts(itertools.islice(self.rows(), bool(self.header), None), size):
            if len(part) * self.width > room_for_cells(sum(len(row.cells) for row in part)):
                raise InputError(f"{self.path} has {self.width:,} columns, but its rows have far fewer cells.")
            rows = [row.cells if len(row.cells) == self.width else self._fitted(row) for row in part]
            columns = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
            yield Table(self.path, columns, [row.line for row in part], rows, repeated)

    def _fitted(self, row: Row) -> list[Cell]:
        if not all(map(is_blank, row.cells[self.width :])):
            raise InputError(
                f"{self.path}, line {row.line}: {len(row.cells)} cells, but line {self.first_line} has {self.width}. "
                + self.too_wide_advice
            )
        return row.cells[: self.width] + [""] * (self.width - len(row.cells))

    def read(self) -> Table:
        """Also leaves out the header where it comes again, as in files joined by `cat`."""
        table = super().read()
        rows = (Row(line, cells) for line, *cells in zip(table.lines, *table.columns.values(), strict=True))
        header = self.header.texts if self.header else None
        left_out = {index for index, row in enumerate(rows) if row.texts == header}
        if plain(str(next(iter(table.columns.values()))[-1])) in ("total", "totals", "grandtotal", "sum"):
            raise InputError(
                f"{self.path}, line {table.lines[-1]} looks like a row of totals. Remove it or, if it is an example, "
                "move it up."
            )
        if len(left_out) == len(table.lines):
            raise InputError(f"{self.path} has no rows under its header.")
        return table.without(left_out)


def extended_rows(header: list[Cell] | None, parts: Iterable[Extended]) -> Iterator[list[Cell]]:
    """The rows to write."""
    for number, (table, added, _) in enumerate(parts):
        if number == 0 and header:
            yield [*header, *added]
        for own, *cells in zip(table.rows, *added.values(), strict=True):
            yield own + list(map(flat, cells))
