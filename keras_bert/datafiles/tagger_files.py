"""Which kind of file a tagger is given: CoNLL, a table of texts and spans, or raw text."""

import itertools
import logging
import re
from typing import Any

from keras_bert.datafiles import conll
from keras_bert.datafiles.columns import Columns, texts_in
from keras_bert.datafiles.conll import TaggedText
from keras_bert.datafiles.span_files import SpannedText, read_spans, with_task_data
from keras_bert.datafiles.tables import formats
from keras_bert.datafiles.tables.delimited import Delimited
from keras_bert.datafiles.tables.grid import Header
from keras_bert.datafiles.tables.json_rows import JsonRows, RawText
from keras_bert.datafiles.tables.several import SeveralFiles, named_files
from keras_bert.datafiles.tables.table import Table, TableFile
from keras_bert.datafiles.tables.text_lines import TextLines
from keras_bert.datafiles.unlabelled import Unlabelled
from keras_bert.errors import InputError
from keras_bert.storage import files
from keras_bert.text.writing_systems import UNSPACED

logger = logging.getLogger(__name__)

FORMATS = ("auto", "conll", "table", "text")
_HEAD_LINES = 500
_TAG = re.compile(r"[O_]|[BIMESLU]([-_].+)?|.+[-_][BI]|-1?")


def read_tagged(
    path: files.StrPath, columns: Columns | None = None, tag_column: int | None = None, input_format: str = "auto"
) -> TaggedText | SpannedText:
    """A file to train on or score."""
    columns = columns or Columns()
    source = _open(path, columns, "auto" if input_format == "text" else input_format)
    if isinstance(source, TableFile):
        return read_spans(source, columns)
    return conll.parse_conll(source.path, conll.split_lines(source), tag_column)


def open_untagged(
    path: files.StrPath,
    columns: Columns | None = None,
    input_format: str = "auto",
    whole_documents: bool = False,
) -> Unlabelled[Any]:
    """A file to predict. Its parts are `TaggedText` if it has a word on each line, and otherwise lists of texts."""
    columns = columns or Columns()
    source = _open(path, columns, input_format)
    if isinstance(source, TextLines):
        if input_format == "conll" or (input_format == "auto" and _has_a_word_on_each_line(source)):
            logger.info("%s is read as a word on each line. If it has texts, pass --input_format=text.", path)
            return Unlabelled(conll.ConllFile(source, whole_documents), lambda table: table.rows)
        logger.info("%s is read as a text on each line. If it has words, pass --input_format=conll.", path)
        source, columns = RawText(source), Columns("text")
    name = columns.find_texts(with_task_data(source.first_part()))[0]

    def texts(table: Table) -> list[str]:
        return texts_in(with_task_data(table), name)

    return Unlabelled(source, texts)


def _open(paths: files.StrPath, columns: Columns, input_format: str) -> TableFile | TextLines:
    sources = [_open_one(path, columns, input_format) for path in named_files(paths)]
    tables = [source for source in sources if isinstance(source, TableFile)]
    if len(sources) > 1 and tables != sources:
        raise InputError(f"{paths} names several files, so all must be tables. Join CoNLL or text files into one.")
    return sources[0] if len(sources) == 1 else SeveralFiles(paths, tables)


def _open_one(path: str, columns: Columns, input_format: str) -> TableFile | TextLines:
    if input_format not in FORMATS:
        raise InputError(f"input_format must be one of {', '.join(FORMATS)}, not {input_format!r}.")
    header = columns.expected_header()
    if files.suffix(path) in formats.BY_SUFFIX:
        return formats.open_table(path, header)
    lines = TextLines(path)
    if input_format in ("conll", "text"):
        return lines
    if files.suffix(path) in formats.JSON_SUFFIXES or formats.is_json(lines):
        return JsonRows(lines)
    if input_format == "table" or _is_delimited(lines, header):
        return Delimited(lines, header, keep_spaces=True)  # Offsets count them.
    return lines


def _is_delimited(lines: TextLines, header: Header) -> bool:
    """CoNLL files are often named .tsv, and sometimes .csv."""
    suffix, first = files.suffix(lines.path), lines.first
    if suffix == ".csv" and "\t" not in first and not _is_tagged([first.split()]):
        return True
    word, *others = re.split("[,\t;|]", first.strip())
    names = header.names_in(first)
    ends_in_tag = bool(others) and (others[-1].isupper() or bool(_TAG.fullmatch(others[-1])))
    is_tagged_word = names == [word] and ends_in_tag  # Such as "Question O".
    return suffix in formats.DELIMITED_SUFFIXES and bool(names) and not is_tagged_word


def _is_tagged(rows: list[list[str]]) -> bool:
    return sum(len(cells) > 1 and bool(_TAG.fullmatch(cells[-1])) for cells in rows) > len(rows) / 2


def _has_a_word_on_each_line(source: TextLines) -> bool:
    lines = conll.split_lines(itertools.islice(source, _HEAD_LINES))
    rows = [line.cells for line in lines if line.is_plain]
    if sum(max(len(cell.split()) for cell in cells[:2]) > 2 for cells in rows) >= len(rows) / 2:
        return False  # Sentences, between tabs.
    # In a script without spaces, a sentence is one cell too.
    lone_words = sum(len(cells) == 1 and len(UNSPACED.findall(cells[0])) <= 5 for cells in rows)
    if _is_tagged(rows) or lone_words >= 0.95 * len(rows):
        return True
    if len(rows[0]) == 1 or len(set(map(len, rows))) > 1:
        return False
    if conll.is_numbered(lines):
        return True
    if len(rows) == 1 or (len(rows[0]) > 2 and all(line.cells for line in lines[:-1])):
        return False
    if not "".join(cells[-1] for cells in rows).isupper():  # As parts of speech are.
        raise InputError(f"{source.path} may have a word or a text on each line. Pass --input_format=conll or text.")
    return True
