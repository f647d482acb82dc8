"""CSV and TSV.

Python's `csv` parses them, in its strict mode. After one stray quote, pyarrow and pandas's own parser join the rows
up to the next quote into a single cell, and say nothing.
"""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import IO

from keras_bert.datafiles.tables.grid import HEAD_ROWS, Grid, Header, Row, extended_rows
from keras_bert.datafiles.tables.table import PART_ROWS, Cell, Extended, in_parts
from keras_bert.datafiles.tables.text_lines import TextLines
from keras_bert.errors import InputError
from keras_bert.storage import files

MAX_CELL_CHARS = 1 << 24
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBER = re.compile(r"[-+]\d*[.,]?\d+([eE][-+]?\d+)?")


class Delimited(Grid):
    """Cells are apart by commas, tabs, semicolons or bars. An empty line is no row.

    Spaces after a delimiter are no part of the cell, unless `keep_spaces` is on and the header has none.
    """

    def __init__(self, lines: TextLines, header: Header, keep_spaces: bool = False) -> None:
        super().__init__(lines.path)
        csv.field_size_limit(MAX_CELL_CHARS)
        self._lines, self._skips_spaces = lines, True
        delimiters = "\t,;|" if files.suffix(self.path) == ".tsv" else ",\t;|"
        heads = {each: list(itertools.islice(self._parsed(each, strict=False), HEAD_ROWS)) for each in delimiters}
        heads = {each: head for each, head in heads.items() if any(row.filled for row in head)}
        if not heads:
            raise InputError(f"{self.path} is empty.")
        self.delimiter = max(heads, key=lambda each: _fit(heads[each], header))
        self.suffix = ".tsv" if self.delimiter == "\t" else ".csv"
        self.too_wide_advice = f"Put quotes around text that holds a {self.delimiter!r}."
        self.locate(heads[self.delimiter], header)
        if keep_spaces:
            self._skips_spaces = f"{self.delimiter} " in next(itertools.islice(lines, self.first_line - 1, None))
        self._has_quoting = self._find_quoting()

    def rows(self) -> Iterator[Row]:
        rows = self._parsed(self.delimiter, self.first_line) if self._has_quoting else self._split()
        for row in rows:
            if not self.header and len(row.cells) < self.width and row.filled:  # Perhaps prose, cut at its commas.
                raise InputError(
                    f"{self.path}, line {row.line}: {len(row.cells)} cell(s), where other lines have {self.width}. "
                    "If each line is one text, put a line that says `text` above them, and name no column by number."
                )
            if len(row.cells) > 1 or self.width == 1 or row.filled:
                yield row

    def _find_quoting(self) -> bool:
        """Many a TSV, or a lone column, has none: a quote is then text, unless it is around a whole cell."""
        if self.width > 1:
            return self.delimiter != "\t" or any(row.filled and len(row.cells) != self.width for row in self._split())
        try:
            return all(len(row.cells) == 1 for row in self._parsed(self.delimiter, self.first_line) if row.filled)
        except InputError:
            return False

    def _parsed(self, delimiter: str, first_line: int = 1, strict: bool = True) -> Iterator[Row]:
        lines = itertools.islice(self._lines, first_line - 1, None)
        reader = csv.reader(lines, delimiter=delimiter, strict=strict, skipinitialspace=self._skips_spaces)
        line = first_line
        try:
            for cells in reader:
                if cells:
                    yield Row(line, cells)
                line = first_line + reader.line_num
        except csv.Error as error:
            if "field limit" in str(error):
                raise InputError(
                    f"{self.path}, line {line}: a cell has over {MAX_CELL_CHARS:,} characters, or a quote is left open."
                ) from None
            raise InputError(
                f'{self.path}, line {line}: bad quoting ({error}). Inside quotes, write a " as "".'
            ) from None

    def _split(self) -> Iterator[Row]:
        for number, line in itertools.islice(enumerate(self._lines, 1), self.first_line - 1, None):
            if line := line.rstrip("\r\n"):
                yield Row(number, list(map(_unquote, line.split("\t") if self.width > 1 else [line])))

    def write(self, stream: IO[bytes], parts: Iterable[Extended]) -> None:
        rows = extended_rows(self.header and self.header.cells, parts)
        write_rows(stream, rows, self.delimiter, self._lines.encoding)


def write_rows(stream: IO[bytes], rows: Iterable[list[Cell]], delimiter: str = ",", encoding: str = "utf-8") -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    encode = codecs.getincrementalencoder(encoding)().encode
    for part in in_parts(rows, PART_ROWS):
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter).writerows([_as_text(cell) for cell in row] for row in part)
        stream.write(encode(text.getvalue()))


def _as_text(cell: Cell) -> Cell:
    runs = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if runs else cell


def _fit(head: list[Row], header: Header) -> tuple[int, int, bool, float, int]:
    """How well a delimiter does, weightiest first: known names, early, several columns, even rows, more columns."""
    first = header.first_row(head)
    width = len(first.cells)
    even = [len(row.cells) == width for row in head if row.line >= first.line and row.filled]
    names = header.count_names(first)
    return names, -first.line if names else 0, width > 1, sum(even) / len(even), width


def _unquote(cell: str) -> str:
    match = _QUOTED.fullmatch(cell)
    return match[1].replace('""', '"') if match else cell
