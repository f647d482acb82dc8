"""SQuAD's file format."""

import collections
import contextlib
import dataclasses
import json
import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from keras_bert.datafiles.tables.json_rows import JsonRows
from keras_bert.datafiles.tables.parquet import Parquet
from keras_bert.datafiles.tables.several import named_files
from keras_bert.datafiles.tables.table import TableFile
from keras_bert.datafiles.tables.text_lines import TextLines
from keras_bert.errors import InputError
from keras_bert.storage import files

logger = logging.getLogger(__name__)

Entry = dict[str, Any]
_FLAT_FIELDS = ("id", "question", "context", "answers", "is_impossible")
_NEAR = 10  # Characters.


@dataclasses.dataclass(frozen=True)
class Question:
    """`answers` holds texts with their offsets. It is empty for an unanswerable question, and None if unlabelled."""

    id: str
    question: str
    context: str
    answers: tuple[tuple[str, int], ...] | None


class SquadFile(NamedTuple):
    """The questions of one file, and for a training file those that have a usable answer, with its offsets."""

    name: str
    questions: list[Question]
    answered: list[tuple[Question, tuple[int, int]]]

    def by_id(self, column: Sequence[Any]) -> dict[str, Any]:
        return dict(zip((question.id for question in self.questions), column, strict=True))


def texts_of(questions: Sequence[Question]) -> tuple[list[str], list[str]]:
    return [each.question for each in questions], [each.context for each in questions]


def read_squad(path: files.StrPath) -> list[Question]:
    """Reads version 1.1 or 2.0, nested or flat. Contexts are kept exactly as given, since offsets count in them."""
    questions: list[Question] = []
    listed_none: list[bool] = []
    entries = ((file, *found) for file in named_files(path) for found in _entries(file))
    for file, where, entry in entries:
        with _naming_faults(file, where):
            answers = _answers(entry)
            questions.append(_question(entry, answers))
            listed_none.append(entry.get("answers") is not None and not answers and "is_impossible" not in entry)
    if not questions:
        raise InputError(f"{path} holds no questions.")
    if any(question.answers for question in questions):  # Then an empty list is no mere placeholder.
        questions = [
            dataclasses.replace(question, answers=()) if empty else question
            for question, empty in zip(questions, listed_none, strict=True)
        ]
    [(commonest, count)] = collections.Counter(question.id for question in questions).most_common(1)
    if count > 1:
        raise InputError(f"{path}: {count} questions have the id {commonest!r}. Predictions are keyed by id.")
    return questions


def _entries(path: files.StrPath) -> Iterator[tuple[str, Entry]]:
    """Each question's fields, its context among them, and where it is."""
    file: TableFile
    if files.is_parquet(path):
        file = Parquet(path)
    elif files.suffix(path) in (".csv", ".tsv", ".xlsx"):
        raise InputError(f"{path}: questions and their answers are read from JSON, JSON Lines or Parquet.")
    else:
        lines = TextLines(path)
        if not lines.first.lstrip().startswith("[") and not _is_flat_entry(lines.first):
            yield from _entries_under_data(files.parse_json("".join(lines), path), path)
            return
        file = JsonRows(lines)
    table = file.read()
    columns = {name: table.cells(name) for name in _FLAT_FIELDS}
    for index, line in enumerate(table.lines):
        entry = {name: cells[index] for name, cells in columns.items() if cells[index] is not None}
        yield f"line {line}", {"id": index, **entry}


def _is_flat_entry(line: str) -> bool:
    try:
        return "question" in json.loads(line, strict=False)
    except (ValueError, TypeError, RecursionError):
        return False


def _entries_under_data(contents: Entry, path: files.StrPath) -> Iterator[tuple[str, Entry]]:
    with _naming_faults(path, "the top level"):
        articles = list(contents["data"])
    for number, article in enumerate(articles):
        with _naming_faults(path, f"data[{number}]"):
            if "question" in article:
                yield f"data[{number}]", {"id": number, **article}
                continue
            paragraphs = list(article["paragraphs"])
        for index, paragraph in enumerate(paragraphs):
            where = f"data[{number}].paragraphs[{index}]"
            with _naming_faults(path, where):
                yield from ((where, {**entry, "context": paragraph["context"]}) for entry in paragraph["qas"])


@contextlib.contextmanager
def _naming_faults(path: files.StrPath, where: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"{path} is not in SQuAD's format: {error} is missing under {where}.") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"{path} is not in SQuAD's format under {where}: {error}.") from None


def _answers(entry: Entry) -> tuple[tuple[str, int], ...]:
    """They are a list of objects or, in the flat layout, an object of two lists."""
    answers = entry.get("answers") or []
    if not isinstance(answers, dict):
        return tuple((answer["text"], int(answer["answer_start"])) for answer in answers)
    texts, starts = answers["text"], answers["answer_start"]
    if isinstance(texts, str):
        return ((texts, int(starts)),)
    if len(texts) != len(starts):
        raise ValueError(f"{len(texts)} answers have {len(starts)} starts")
    return tuple(zip(texts, map(int, starts), strict=True))


def _question(entry: Entry, answers: tuple[tuple[str, int], ...]) -> Question:
    context = entry["context"]
    if not all(isinstance(text, str) for text in (context, entry["question"], *(text for text, _ in answers))):
        raise TypeError("the context, the question and the answers must be text")
    if str(entry.get("is_impossible")).lower() in ("true", "1"):
        return Question(str(entry["id"]), entry["question"], context, ())
    return Question(str(entry["id"]), entry["question"], context, answers or None)


def training_spans(questions: Sequence[Question], path: files.StrPath) -> list[tuple[Question, tuple[int, int]]]:
    """Each question with its first answer's offsets. One that is a little off is moved, and others are left out."""
    usable, misplaced, moved = [], [], 0
    for question in questions:
        if question.answers is None:
            raise InputError(f"{path}: question {question.id} has no answer and is not marked is_impossible.")
        text, start = question.answers[0] if question.answers else ("", 0)
        if start >= 0 and question.context[start : start + len(text)].split() == text.split():  # Any kind of space.
            usable.append((question, (start, start + len(text))))
        elif near := _nearby(question.context, text.strip(), start):
            usable.append((question, near))
            moved += 1
        else:
            misplaced.append(question.id)
    if moved:
        logger.warning("%s: %d answers are a little off their answer_start, and are moved to their text.", path, moved)
    if misplaced:
        message = (
            f"{path}: {len(misplaced)} of {len(questions)} answers are not at their answer_start, which counts "
            f"characters of the context as given. The first is question {misplaced[0]}."
        )
        if len(misplaced) > len(questions) / 10:
            raise InputError(message)
        logger.warning("%s They are left out.", message)
    return usable


def _nearby(context: str, text: str, start: int) -> tuple[int, int] | None:
    places = sorted(range(max(start - _NEAR, 0), start + _NEAR + 1), key=lambda place: abs(place - start))
    return next(((place, place + len(text)) for place in places if text and context.startswith(text, place)), None)
