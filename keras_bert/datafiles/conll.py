"""CoNLL files: a word on each line with its tags, and a blank line between sentences."""

import collections
import dataclasses
import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple, TypeVar

from keras_bert.datafiles.tables.table import PART_ROWS, Extended, Table, TableFile
from keras_bert.datafiles.tables.text_lines import TextLines
from keras_bert.datafiles.tag_schemes import prefix_form, split_tag, to_iob2
from keras_bert.errors import InputError

logger = logging.getLogger(__name__)

T = TypeVar("T")
_DOCUMENT_START = "-DOCSTART-"
_CONLLU_WIDTH, _UPOS = 10, 3
_LINES_AT_ONCE = 50_000
_NO_WORD = re.compile(r"\d+[-.]\d+")  # CoNLL-U's numbers for a contraction, whose words follow, and for an elided word.
_HEADER = re.compile(r"(id )?(word|token|form)s? (\S+ )*(tag|label|ner|ner_tag|pos|upos)s?", re.IGNORECASE)
_ENTITY_TAG = re.compile("([BIMESLU])[-_](.+)", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class TaggedText:
    """Sentences of words, their tags in IOB2 if the file has any, and the document that each belongs to."""

    name: str
    sentences: list[list[str]]
    tags: list[list[str]] | None
    documents: list[int]

    def require_tags(self) -> list[list[str]]:
        if self.tags is None:
            raise InputError(f"{self.name} has words but no tags, so it can be predicted but not trained on or scored.")
        return self.tags

    @property
    def label_names(self) -> tuple[str, ...]:
        """O first, then the B- and I- of each type, whether or not the file happens to have both."""
        seen = {tag for tags in self.require_tags() for tag in tags}
        seen |= {f"I-{tag[2:]}" for tag in seen if tag.startswith("B-")}
        return tuple(sorted(seen, key=lambda tag: split_tag(tag)[::-1]))

    def join_documents(self, per_sentence: Sequence[Sequence[T]]) -> list[list[T]]:
        """Lays each document's sentences end to end."""
        grouped = itertools.groupby(zip(self.documents, per_sentence, strict=True), lambda pair: pair[0])
        return [[item for _, sentence in group for item in sentence] for _, group in grouped]

    def split_documents(self, per_document: Sequence[Sequence[T]]) -> list[list[T]]:
        items = itertools.chain.from_iterable(per_document)
        return [list(itertools.islice(items, len(sentence))) for sentence in self.sentences]


class Line(NamedTuple):
    number: int
    cells: list[str]  # A blank line has none.
    indented: bool

    @property
    def starts_document(self) -> bool:
        return bool(self.cells) and (self.cells[0].upper() == _DOCUMENT_START or self.cells[:2] == ["#", "newdoc"])

    @property
    def is_plain(self) -> bool:
        """Whether it is surely a word's."""
        return bool(self.cells) and not self.starts_document and not self.cells[0].startswith("#")


def split_lines(lines: Iterable[str], first: int = 1) -> list[Line]:
    """Cells are apart by tabs if the line has any, so that a word may hold a space, and otherwise by spaces."""
    found = []
    for number, line in enumerate(lines, first):
        content = line.strip(" \t\r\n")
        word, *others = re.split("\t+" if "\t" in content else " +", content)
        cells = [word.strip(" "), *map(str.strip, others)] if content.strip() else []
        found.append(Line(number, cells, line.startswith((" ", "\t"))))
    return found


def is_numbered(lines: list[Line]) -> bool:
    """Whether the first column counts each sentence's words."""
    rows = [line for line in lines if not line.cells or (line.is_plain and not _NO_WORD.fullmatch(line.cells[0]))]
    if not any(len(line.cells) > 1 for line in rows):
        return False
    pairs = [(a.cells[0], b.cells[0]) for a, b in itertools.pairwise(rows) if a.cells and b.cells]
    if not pairs:
        return all(line.cells[0] == "1" and len(line.cells) > 2 for line in rows if line.cells)
    return sum(a.isdecimal() and b == str(int(a[:18]) + 1) for a, b in pairs) > len(pairs) / 2


def _layout(path: str, lines: list[Line]) -> tuple[int, int]:
    """The number of columns, and the one that has the words."""
    words = [line for line in lines if line.is_plain]
    words = words or [line for line in lines if line.cells and not line.starts_document]
    if not words:
        raise InputError(f"{path} holds no words.")
    [(width, _)] = collections.Counter(len(line.cells) for line in words).most_common(1)
    return width, int(width > 1 and is_numbered(lines))


def _under_header(lines: list[Line]) -> list[Line]:
    return lines[1:] if lines and lines[0].number == 1 and _HEADER.fullmatch(" ".join(lines[0].cells)) else lines


def parse_conll(path: str, lines: list[Line], tag_column: int | None = None) -> TaggedText:
    """The word is in column 0, or in column 1 if the rows are numbered.

    The tag is in `tag_column`: by default the last, and in CoNLL-U the universal part of speech. Tags may be IO, IOB1,
    IOB2, IOBES or BMES, with the letter before the type or after it.
    """
    lines = _under_header(lines)
    width, word_column = _layout(path, lines)
    if tag_column is None:
        tag_column = _UPOS if word_column and width == _CONLLU_WIDTH else _last_column(path, lines, word_column, width)
    has_tags = width > word_column + 1
    if has_tags and not word_column < (tag_column + width if tag_column < 0 else tag_column) < width:
        raise InputError(
            f"{path} has columns 0 to {width - 1}, of which {word_column} is the word: "
            f"tag_column cannot be {tag_column}."
        )

    rows, documents = _sentences(path, lines, width, numbered=bool(word_column))
    found = f", tags in column {tag_column % width}" if has_tags else ""
    logger.info("%s: %d sentences, words in column %d%s.", path, len(rows), word_column, found)
    tags = _clean([[cells[tag_column] for cells in row] for row in rows]) if has_tags else None
    return TaggedText(path, [[cells[word_column] for cells in row] for row in rows], tags, documents)


def _last_column(path: str, lines: list[Line], word_column: int, width: int) -> int:
    """Some data sets keep notes there, such as the annotator's name."""
    rows = [line.cells for line in lines if line.is_plain and len(line.cells) == width]
    columns = {column: {cells[column] for cells in rows} for column in range(word_column + 1, width)}
    plainly = [
        column for column, tags in columns.items() if "O" in tags and any(tag[:2] in ("B-", "I-") for tag in tags)
    ]
    if plainly and not any(tag == "O" or tag[:2] in ("B-", "I-") for tag in columns[width - 1]):
        raise InputError(f"{path}: column {plainly[0]} has IOB tags, and the last has none. Choose with --tag_column.")
    return -1


def _sentences(path: str, lines: list[Line], width: int, numbered: bool) -> tuple[list[list[list[str]]], list[int]]:
    """The cells of each sentence's words, and the number of its document."""
    last_cells = {line.cells[-1] for line in lines if len(line.cells) == width}
    rows: list[list[list[str]]] = []
    documents, document, in_sentence = [], 0, False
    for line in lines:
        cells = line.cells
        if not cells or line.starts_document:
            document, in_sentence = document + line.starts_document, False
            continue
        is_comment = cells[0].startswith("#") and (numbered or len(cells) != width or "=" in cells[1:])
        if (is_comment and (numbered or not in_sentence)) or (numbered and _NO_WORD.fullmatch(cells[0])):
            continue
        if line.indented and len(cells) == width - 1 and (cells[-1] in last_cells or _ENTITY_TAG.fullmatch(cells[-1])):
            cells = ["", *cells]  # The word is a space, or nothing at all.
        if len(cells) != width:
            raise InputError(
                f"{path}, line {line.number}: {len(cells)} column(s), where the other lines have {width}. "
                "Text with no tags can only be predicted, with --input_format=text."
            )
        if numbered and not cells[0].isdecimal():
            raise InputError(f"{path}, line {line.number}: it begins with {cells[0]!r}, where the others are numbered.")
        if not in_sentence:
            rows.append([])
            documents.append(document)
        rows[-1].append(cells)
        in_sentence = True
    return rows, documents


def _clean(tags: list[list[str]]) -> list[list[str]] | None:
    """Puts the scheme's own letters in capitals, and spells each type as it first came."""
    distinct = prefix_form(tag for row in tags for tag in row)
    if set(distinct) <= {"_", "-1"}:
        return None
    spellings: dict[str, str] = {}
    cleaned = {
        tag: match[1].upper() + "-" + spellings.setdefault(match[2].casefold(), match[2])
        for tag, spelled in distinct.items()
        if (match := _ENTITY_TAG.fullmatch(spelled))
    }
    if cleaned:
        cleaned["o"] = "O"
    cleaned = distinct | cleaned
    return to_iob2([[cleaned[tag] for tag in row] for row in tags])


class ConllFile(TableFile):
    """The words of a file to predict. A part's `rows` are a `TaggedText`, and are written back with tags."""

    suffix = ".conll"

    def __init__(self, lines: TextLines, whole_documents: bool) -> None:
        super().__init__(lines.path)
        self._lines, self._whole_documents = lines, whole_documents

    def parts(self, size: int | None = PART_ROWS) -> Iterator[Table]:
        layout, before = None, 0
        for lines in map(_under_header, self._stretches()):
            width, word_column = layout = layout or _layout(self.path, lines)
            rows, numbers = _sentences(self.path, lines, width, numbered=bool(word_column))
            sentences = [[cells[word_column] for cells in row] for row in rows]
            text = TaggedText(self.path, sentences, None, [before + number for number in numbers])
            before += sum(line.starts_document for line in lines)
            if sentences:
                yield Table(self.path, {}, range(len(sentences)), text)

    def _stretches(self) -> Iterator[list[Line]]:
        held: list[Line] = []
        for number, text in enumerate(self._lines, 1):
            [line] = split_lines([text], number)
            may_end = line.starts_document or (not line.cells and not self._whole_documents)
            if may_end and len(held) >= _LINES_AT_ONCE:
                yield held
                held = []
            held.append(line)
        yield held

    def write(self, stream: IO[bytes], parts: Iterable[Extended]) -> None:
        previous = 0
        for table, added, _ in parts:
            for words, document, tags in zip(table.rows.sentences, table.rows.documents, *added.values(), strict=True):
                opening = [f"{_DOCUMENT_START}\tO", ""] if document != previous else []
                stream.write("\n".join([*opening, *map("\t".join, zip(words, tags, strict=True)), "\n"]).encode())
                previous = document
