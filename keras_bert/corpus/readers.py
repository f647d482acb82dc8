"""Reading a corpus as a stream of lines, in whichever form it comes.

A reader yields lines of text, and None at the end of each document. It holds one line at a time.
"""

import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from keras_bert import files
from keras_bert.corpus.sentences import split_sentences
from keras_bert.errors import InputError

FORMATS = ("sentences", "paragraphs", "wikiextractor", "jsonl", "parquet")
MAX_LINE_CHARS = 1 << 16  # A longer line of plain text is cut at a space.
MAX_JSON_LINE_CHARS = 1 << 27
_PARQUET_ROWS = 64  # Documents may be whole books.
_TEXT_FIELDS = ("text", "content", "body", "article", "document")
_WIKI40B_MARKS = re.compile(r"_START_(ARTICLE|SECTION)_\n[^\n]*|_START_PARAGRAPH_|_NEWLINE_")

Lines = Iterator[str | None]


class Part(NamedTuple):
    """A file, or a split of a tensorflow-datasets data set, and how to read it."""

    name: str
    format: str
    size: int

    @property
    def has_paragraphs(self) -> bool:
        return self.format != "sentences"


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Text to learn from: files, folders and globs, or a tensorflow-datasets name such as `wiki40b/en`."""

    input_file: files.StrPath | Sequence[files.StrPath] | None = None
    input_format: str = "auto"
    text_field: str | None = None
    tfds_name: str | None = None
    tfds_split: str = "train"
    tfds_data_dir: str | None = None

    def parts(self) -> list[Part]:
        if bool(self.input_file) == bool(self.tfds_name):
            raise InputError("Name the text with either --input_file or --tfds_name.")
        if self.input_format not in ("auto", *FORMATS):
            raise InputError(f"input_format must be auto or one of {', '.join(FORMATS)}, not {self.input_format!r}.")
        if self.tfds_name:
            splits = tfds_builder(self.tfds_name, self.tfds_data_dir).info.splits
            if self.tfds_split not in splits:
                raise InputError(f"{self.tfds_name} has no split {self.tfds_split!r}, only {', '.join(splits)}.")
            split = splits[self.tfds_split]
            size = split.num_bytes // max(split.num_shards, 1)
            return [Part(f"{self.tfds_split}[{shard}shard]", "tfds", size) for shard in range(split.num_shards)]
        return [
            Part(
                path,
                _recognise(path) if self.input_format == "auto" else self.input_format,
                files.gfile.stat(path).length,
            )
            for path in files.find_files(self.input_file or [])
        ]

    def read(self, part: Part) -> Lines:
        if part.format == "tfds":
            yield from self._read_tfds(part.name)
        elif part.format == "jsonl":
            yield from self._read_json_lines(part.name)
        elif part.format == "parquet":
            yield from self._read_parquet(part.name)
        elif part.format == "wikiextractor":
            yield from _read_wikiextractor(part.name)
        else:
            yield from (line or None for line in _bounded_lines(part.name))
        yield None

    def _read_json_lines(self, path: str) -> Lines:
        for number, line in enumerate(files.read_lines(path, MAX_JSON_LINE_CHARS), 1):
            if len(line) == MAX_JSON_LINE_CHARS:
                raise InputError(f"{path}, line {number}: longer than {MAX_JSON_LINE_CHARS:,} characters.")
            if line.lstrip().startswith("["):
                raise InputError(f"{path}, line {number}: a JSON array. Write one object on each line: `jq -c '.[]'`.")
            if line := line.strip().lstrip("\ufeff"):
                yield from _document(self._text_of(files.parse_json(line, path, number), f"{path}, line {number}"))

    def _read_parquet(self, path: str) -> Lines:
        for batch in files.read_parquet(path, _PARQUET_ROWS):
            for record in batch.select([self._field_among(batch.schema.names, path)]).to_pylist():
                yield from _document(self._text_of(record, path))

    def _read_tfds(self, split: str) -> Lines:
        assert self.tfds_name
        for example in tfds_builder(self.tfds_name, self.tfds_data_dir).as_dataset(split).as_numpy_iterator():
            fields = {
                name: value.decode(errors="replace") for name, value in example.items() if isinstance(value, bytes)
            }
            yield from _document(_WIKI40B_MARKS.sub("\n", self._text_of(fields, self.tfds_name)))

    def _field_among(self, names: Collection[str], where: str) -> str:
        wanted = [self.text_field] if self.text_field else _TEXT_FIELDS
        for field in wanted:
            if field in names:
                return field
            if alike := [name for name in names if name.strip().casefold() == field.casefold()]:
                return alike[-1]
        raise InputError(f"{where}: no field {wanted[0]!r} among {', '.join(names)}. Name one with --text_field.")

    def _text_of(self, record: object, where: str) -> str:
        if not isinstance(record, dict):
            raise InputError(f"{where}: expected a JSON object on each line.")
        field = self._field_among(record, where)
        if not isinstance(record[field], str | None):
            raise InputError(f"{where}: the field {field!r} is not text.")
        text: str = record[field] or ""
        if text.isascii():
            return text
        return text.encode(errors="ignore").decode()  # JSON can spell half a surrogate pair.


def tfds_builder(name: str, data_dir: str | None) -> Any:
    """A prepared data set, which tensorflow-datasets downloads first if it must."""
    try:
        import tensorflow_datasets as tfds
    except ImportError:
        raise InputError("--tfds_name needs tensorflow-datasets. Install this package's `tfds` extra.") from None
    try:
        builder = tfds.builder(name, data_dir=data_dir)
    except (tfds.core.DatasetNotFoundError, ValueError) as error:
        raise InputError(f"tensorflow-datasets cannot give {name}: {str(error).splitlines()[0]}") from None
    if not builder.is_prepared():
        builder.download_and_prepare()
    return builder


def _document(text: str) -> Lines:
    for line in re.finditer(r"[^\r\n]+", text):
        start, end = line.span()
        while start < end:
            cut = end if end - start <= MAX_LINE_CHARS else _cut_point(text, start, start + MAX_LINE_CHARS)
            if piece := text[start:cut].strip():
                yield piece
            start = cut
    yield None


def _cut_point(text: str, start: int, end: int) -> int:
    return text.rfind(" ", (start + end) // 2, end) + 1 or end


def _bounded_lines(path: str) -> Iterator[str]:
    """Lines without the space around them. Only a blank line gives an empty string."""
    carried = ""
    for line in files.read_lines(path, MAX_LINE_CHARS):
        if len(line) == MAX_LINE_CHARS and line[-1] != "\n":
            cut = _cut_point(line, 0, len(line))
            line, carried = carried + line[:cut], line[cut:] or " "
            if line := line.strip():
                yield line
        elif carried:
            line, carried = (carried + line).strip(), ""
            if line:
                yield line
        else:
            yield line.strip()
    if carried.strip():
        yield carried.strip()


def _read_wikiextractor(path: str) -> Lines:
    title_is_next = False
    for line in _bounded_lines(path):
        if line.startswith("<doc ") or line == "</doc>":
            title_is_next = line != "</doc>"
            yield None
        elif title_is_next:
            title_is_next = False
        elif line:
            yield line


def _recognise(path: str) -> str:
    """Tells the format from the file's name or its start."""
    if files.is_parquet(path):
        return "parquet"
    head = [line.strip() for line in itertools.islice(files.read_lines(path, 1 << 12), 500)]
    lines = [line for line in head if line]
    if any(line.startswith("<doc ") for line in lines[:5]):
        return "wikiextractor"
    if files.suffix(path) in (".json", ".jsonl", ".ndjson") or any(map(_is_json, lines[:5])):
        return "jsonl"
    # Some lines of a sentence-a-line file look like two sentences. Most of a paragraph file's text is in such lines.
    joined = sum(len(line) for line in lines if len(split_sentences(line)) > 1)
    return "paragraphs" if joined > sum(map(len, lines)) / 2 else "sentences"


def _is_json(line: str) -> bool:
    return bool(re.match(r'\[?\s*\{\s*"[^"]*"\s*:', line))
