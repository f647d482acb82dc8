"""JSON Lines, or one JSON array of objects."""

import collections
import json
import logging
import re
from collections.abc import Iterable, Iterator
from typing import IO

from keras_bert.datafiles.tables.table import (
    PART_ROWS,
    Cell,
    Extended,
    Table,
    TableFile,
    in_parts,
    plain,
    room_for_cells,
)
from keras_bert.datafiles.tables.text_lines import TextLines
from keras_bert.errors import InputError
from keras_bert.storage import files

logger = logging.getLogger(__name__)

Record = dict[str, Cell]
FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")


class JsonRows(TableFile):
    """An array is read whole, and its objects are numbered as if they were lines."""

    def __init__(self, lines: TextLines) -> None:
        super().__init__(lines.path)
        self._lines = lines
        self._is_array = self.begins_array()
        self.suffix = ".json" if self._is_array else ".jsonl"

    def begins_array(self) -> bool:
        return self._lines.first.lstrip().startswith("[")

    def records(self) -> Iterator[tuple[int, object]]:
        if self._is_array:
            yield from enumerate(files.parse_json("".join(self._lines), self.path), 1)
            return
        for number, line in enumerate(self._lines, 1):
            if line.strip():
                yield number, files.parse_json(line.lstrip("\ufeff"), self.path, number)

    def parts(self, size: int | None = PART_ROWS) -> Iterator[Table]:
        for part in in_parts(self.records(), size):
            records = []
            for number, record in part:
                if not isinstance(record, dict):
                    raise InputError(f"{self.path}, line {number}: expected a JSON object.")
                records.append(record)
            yield Table(self.path, _columns(records, self.path), [number for number, _ in part], records)

    def write(self, stream: IO[bytes], parts: Iterable[Extended]) -> None:
        opening, between, closing = (b"[\n", b",\n", b"\n]\n") if self._is_array else (b"", b"\n", b"\n")
        for table, added, _ in parts:
            for record, *cells in zip(table.rows, *added.values(), strict=True):
                text = json.dumps(record | dict(zip(added, cells, strict=True)), ensure_ascii=False)
                stream.write(opening + text.encode(errors="backslashreplace"))  # JSON can spell half a surrogate pair.
                opening = between
        stream.write(closing)


class RawText(JsonRows):
    """A text on each line, empty or not, written back as JSON Lines."""

    is_raw_text = True

    def begins_array(self) -> bool:
        return False

    def records(self) -> Iterator[tuple[int, object]]:
        return ((number, {"text": line.rstrip("\r\n")}) for number, line in enumerate(self._lines, 1))


class FastText(RawText):
    """fastText's lines, in which each word that begins with `__label__` is a label."""

    is_raw_text = False

    def records(self) -> Iterator[tuple[int, object]]:
        for number, line in enumerate(self._lines, 1):
            labels = FASTTEXT_LABEL.findall(line)
            label = labels if len(labels) > 1 else "".join(labels)
            if line.strip():
                yield number, {"text": FASTTEXT_LABEL.sub("", line).strip(), "label": label}


def _columns(records: list[Record], path: str) -> dict[str, list[Cell]]:
    """Keys that are spelled alike are one column, unless some object has both."""
    layouts = dict.fromkeys(tuple(record) for record in records)
    distinct = set()
    for keys in layouts:
        distinct |= {name for name, count in collections.Counter(map(plain, keys)).items() if count > 1}
    spellings: dict[str, str] = {}
    names = {
        key: key if plain(key) in distinct else spellings.setdefault(plain(key), key)
        for keys in layouts
        for key in keys
    }
    counts = collections.Counter(names[key] for record in records for key in record)
    kept = dict(counts.most_common(room_for_cells(counts.total()) // len(records)))
    if len(kept) < len(counts):
        logger.warning("%s: the objects differ in their keys, so only the %d commonest are read.", path, len(kept))
    columns: dict[str, list[Cell]] = {name: [None] * len(records) for name in counts if name in kept}
    for index, record in enumerate(records):
        for key, value in record.items():
            if names[key] in kept:
                columns[names[key]][index] = value
    return columns
