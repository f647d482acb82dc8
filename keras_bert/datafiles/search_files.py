"""An embedder's files: a table of pairs, or a corpus, queries and judgements in BEIR's layout."""

import collections
import dataclasses
import itertools
import logging
import math
import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from keras_bert.datafiles import fields
from keras_bert.datafiles.columns import as_text, joined_columns, named_column, texts_in, with_joined
from keras_bert.datafiles.label_cells import label_key, label_name
from keras_bert.datafiles.tables.formats import open_table
from keras_bert.datafiles.tables.grid import Header
from keras_bert.datafiles.tables.several import parquet_parts
from keras_bert.datafiles.tables.table import Cell, Table, as_list, is_blank, plain, room_for_cells
from keras_bert.errors import InputError
from keras_bert.storage import files

logger = logging.getLogger(__name__)

_JUDGEMENT_COLUMNS = ("query-id", "corpus-id", "score")
_ID = re.compile(r"(?i:(^|[\W_]|^[qp]|doc)(id|idx|index))$|[a-z]I[dD]$")
_VERDICTS = {
    **dict.fromkeys(("true", "yes", "y", "t", "relevant", "match", "duplicate", "similar"), 1.0),
    **dict.fromkeys(("false", "no", "n", "f", "irrelevant", "not relevant", "no match", "dissimilar"), 0.0),
}
_DOUBTFUL_WORDS = (*_VERDICTS, "entailment", "contradiction", "neutral", "positive", "negative", "wrong", "bad")
ITSELF = -math.inf  # In place of a relevance: the passage is the query, and is left out of its ranking.
_TEXT_NAMES = tuple(itertools.chain(*fields.SEARCH_PAIR_NAMES))


class ScoredPairs(NamedTuple):
    name: str
    texts: tuple[list[str], list[str]]
    scores: list[float]


class Collection(NamedTuple):
    """Passages to search, and for each query the relevance of some of them, by their place.

    A passage that the corpus lacks has a negative place.
    `examples` is what to train on: queries, their passages, and any columns of hard negatives.
    """

    name: str
    passages: list[str]
    queries: list[str]
    judgements: list[dict[int, float]]
    examples: tuple[list[str], ...]


SearchData = ScoredPairs | Collection


@dataclasses.dataclass(frozen=True)
class PairColumns:
    """Which columns hold what, each by its name or by its number from 0. Whatever is None is guessed."""

    text_column: str | None = None
    text_b_column: str | None = None
    negative_column: str | None = None  # Several are separated by commas.
    label_column: str | None = None
    match_value: str | None = None  # The label of the pairs that match. The others do not.
    scored: bool | None = None
    header: bool | None = None
    sheet: str | None = None

    def expected_header(self) -> Header:
        lists = filter(None, (self.text_column, self.text_b_column, self.label_column, self.negative_column))
        given = files.split_list(",".join(lists))
        usual = [*_TEXT_NAMES, *fields.SCORE_NAMES, *_JUDGEMENT_COLUMNS]
        names = [name for name in given if not name.isdecimal()]
        by_number = {} if names else {int(name): usual for name in given}
        return Header([*names, *usual], by_number, self.header, self.sheet)

    def find_pair(self, table: Table) -> tuple[str, str]:
        if self.text_column and self.text_b_column:
            first = named_column(table, self.text_column, "text_column")
            return first, named_column(table, self.text_b_column, "text_b_column")
        if not self.text_column and not self.text_b_column:
            for names in fields.SEARCH_PAIR_NAMES:
                if (first := table.find(names[0]) or "") and (second := table.find(names[1])):
                    return first, second
        raise InputError(
            f"{table.path}: cannot tell which two columns are the texts. Give both --text_column and --text_b_column, "
            f"as numbers from 0 if the file has no header. Its columns are: {table.listing()}."
        )

    def find_negatives(self, table: Table, taken: tuple[str, ...]) -> list[str]:
        if self.negative_column:
            return [named_column(table, name, "negative_column") for name in files.split_list(self.negative_column)]
        return [name for name in table.columns if fields.names_a_negative(plain(name)) and name not in taken]

    def find_scores(self, table: Table, taken: tuple[str, ...]) -> str | None:
        if self.label_column:
            return named_column(table, self.label_column, "label_column")
        if self.scored is False:
            return None
        advice = (
            "If so, name it with --label_column, and if it has words, the one for a match with --match_value. "
            "If every row is a matching pair, pass --noscored."
        )
        others = {name: table.cells(name) for name in table.columns if name not in taken}
        if self.match_value:
            holding = [name for name, cells in others.items() if any(_matches(cells, self.match_value))]
            found = holding[0] if len(holding) == 1 else None
        else:
            found = score_column(others, table.path, advice)
        if (self.scored or self.match_value) and not found:
            raise InputError(f"{table.path}: name the column of scores with --label_column. It has {table.listing()}.")
        return found


def score_column(columns: Mapping[str, list[Cell] | None], where: str, advice: str) -> str | None:
    """The column of scores among the others. Passing one over would train unlike pairs as matches.

    None stands for numbers that cannot be seen yet, as in a dataset.
    """
    known = [name for usual in fields.SCORE_NAMES for name in columns if plain(name) == plain(usual)]
    verdicts = [
        name for name, cells in columns.items() if set(map(_number, cells or ())) == {0, 1} and not _ID.search(name)
    ]
    if known and (rivals := [name for name in (*known, *verdicts) if name != known[0]]):
        raise InputError(f"{where}: either {known[0]!r} or {rivals[0]!r} may hold the scores. {advice}")
    if known and not ("label" in plain(known[0]) and _are_class_ids(columns[known[0]] or [])):
        return known[0]
    if doubtful := known or [name for name, cells in columns.items() if not _ID.search(name) and _may_be_scores(cells)]:
        raise InputError(f"{where}: the column {doubtful[0]!r} may hold scores. {advice}")
    return None


def _are_class_ids(cells: list[Cell]) -> bool:
    """Such as the 0, 1 and 2 of entailment data, in which 0 marks the pairs that are most alike."""
    values = set(map(_number, cells))
    return len(values) > 2 and all(value.is_integer() for value in values)


def _may_be_scores(cells: list[Cell] | None) -> bool:
    """Numbers that do more than count the rows, or a few short values, such as relevant and irrelevant."""
    if cells is None:
        return True
    words = ["" if is_blank(cell) else str(cell).strip().lower() for cell in cells]
    filled, values = list(filter(None, words)), set(words)
    if len(values) == len(words) and all(word.isdecimal() for word in words):
        return False
    scores = [word for word in filled if word in _DOUBTFUL_WORDS or not math.isnan(_number(word))]
    are_verdicts = len(values) <= min(6, len(words) / 2) and all(len(word.split()) <= 3 for word in values)
    return len(values) > 1 and (are_verdicts or len(scores) > len(filled) / 2)


def _number(cell: Cell) -> float:
    """Also of a percentage, and of a word that can only mean a match or none."""
    try:
        if not isinstance(cell, str):
            return float(cell)
        word = cell.strip().lower().replace(",", ".")
        return float(word[:-1]) / 100 if word.endswith("%") else float(_VERDICTS.get(word, word))
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _matches(cells: list[Cell], value: str) -> list[bool]:
    return [label_key(label_name(cell)) == label_key(label_name(value)) for cell in cells]


def read_search_file(
    path: files.StrPath, columns: PairColumns | None = None, splits: tuple[str, ...] = ("test",)
) -> ScoredPairs | Collection:
    """Reads a table of pairs, a file of judgements in a BEIR folder, or such a folder's first file among `splits`."""
    columns, path = columns or PairColumns(), os.fspath(path)
    if files.gfile.isdir(path) and not parquet_parts(path):
        path = _first_file(os.path.join(path, "qrels"), [f"{split}.tsv" for split in splits])
    table = open_table(path, columns.expected_header()).read()
    if all(map(table.find, _JUDGEMENT_COLUMNS[:2])):
        return _read_beir(table)
    joined = joined_columns(table, columns.text_column, columns.text_b_column)
    table = with_joined(table, joined)
    pair = columns.find_pair(table)
    negative_names = columns.find_negatives(table, pair)
    score_name = columns.find_scores(table, (*pair, *negative_names, *itertools.chain(*joined.values())))
    if score_name and negative_names:
        raise InputError(f"{path} has both scores and negatives. Pass --noscored, or remove {negative_names[0]!r}.")
    roles = {"scores": score_name, "negatives": " and ".join(negative_names)}
    others = "".join(f", {role} in {name}" for role, name in roles.items() if name)
    logger.info("%s: %d rows, pairs in %s and %s%s.", path, len(table.lines), *pair, others)
    firsts = _required_texts(table, pair[0])
    if score_name:
        scores = _scores(table, score_name, columns.match_value)
        return ScoredPairs(path, (firsts, _required_texts(table, pair[1])), scores)
    positives = [list(filter(None, texts)) for texts in _listed_texts(table, pair[1])]
    if [] in positives:
        raise InputError(f"{table.where(positives.index([]))}: {pair[1]} is empty.")
    rows = [row for row, texts in enumerate(positives) for _ in texts]  # A pair for each positive.
    negatives = [column for name in negative_names for column in _negatives(table, name, rows)]
    return _as_collection(path, [firsts[row] for row in rows], list(itertools.chain(*positives)), negatives)


def _first_file(folder: str, names: list[str]) -> str:
    for path in (os.path.join(folder, name + ending) for name in names for ending in ("", ".gz")):
        if files.gfile.exists(path):
            return path
    raise InputError(f"{folder} has no {' or '.join(names)}, so the files are not in BEIR's layout.")


def _required_texts(table: Table, name: str) -> list[str]:
    texts = [text.strip() for text in texts_in(table, name)]
    if "" in texts:
        raise InputError(f"{table.where(texts.index(''))}: {name} is empty.")
    return texts


def _scores(table: Table, name: str, match_value: str | None = None) -> list[float]:
    if match_value:
        if not any(matches := _matches(table.cells(name), match_value)):
            raise InputError(f"{table.path}: no row has {match_value!r} (--match_value) in {name}.")
        return list(map(float, matches))
    scores = list(map(_number, table.cells(name)))
    for row, (cell, score) in enumerate(zip(table.cells(name), scores, strict=True)):
        if not math.isfinite(score):
            raise InputError(
                f"{table.where(row)}: {name} is {cell!r:.40}, but a score must be a number. "
                "If one value marks the pairs that match, name it with --match_value."
            )
    return scores


def _listed_texts(table: Table, name: str) -> list[list[str]]:
    """A cell may hold a list."""
    return [
        [as_text(entry, table, row).strip() for entry in as_list(cell, table.where(row))]
        for row, cell in enumerate(table.cells(name))
    ]


def _negatives(table: Table, name: str, rows: list[int]) -> list[list[str]]:
    """Columns for these rows. Those with fewer are padded with ""."""
    listed = _listed_texts(table, name)
    counts = [len(listed[row]) for row in rows]
    if max(counts) * len(rows) > room_for_cells(sum(map(len, listed))):
        where = table.where(rows[counts.index(max(counts))])
        raise InputError(f"{where}: {max(counts):,} negatives are too many beside the other rows'.")
    return list(map(list, itertools.zip_longest(*(listed[row] for row in rows), fillvalue="")))


def _as_collection(name: str, queries: list[str], answers: list[str], negatives: list[list[str]]) -> Collection:
    """Each query is to find its own answers among all the passages of the table."""
    passages = list(dict.fromkeys(filter(None, itertools.chain(answers, *negatives))))
    places = {text: place for place, text in enumerate(passages)}
    judged: dict[str, dict[int, float]] = collections.defaultdict(dict)
    for query, answer in zip(queries, answers, strict=True):
        judged[query][places[answer]] = 1.0
    for query in judged.keys() & places:
        judged[query].setdefault(places[query], ITSELF)
    return Collection(name, passages, list(judged), list(judged.values()), (queries, answers, *negatives))


def _read_beir(table: Table) -> Collection:
    path = table.paths[0] if table.paths else table.path
    folder = os.path.dirname(os.path.dirname(path if files.is_remote(path) else os.path.abspath(path)))
    corpus, queries = (_texts_by_id(_first_file(folder, [name])) for name in ("corpus.jsonl", "queries.jsonl"))
    passages, places = list(corpus.values()), {key: place for place, key in enumerate(corpus)}
    query_ids, passage_ids = (_required_texts(table, name) for name in _JUDGEMENT_COLUMNS[:2])
    judged: dict[str, dict[int, float]] = collections.defaultdict(dict)
    for row, (query, passage, score) in enumerate(zip(query_ids, passage_ids, _scores(table, "score"), strict=True)):
        if query not in queries:
            raise InputError(f"{table.where(row)}: {folder} has no query {query}.")
        judged[query][places.setdefault(passage, len(corpus) - len(places) - 1)] = score
    if absent := list(places)[len(corpus) :]:
        message = f"{table.path}: {folder} lacks {len(absent)} of the judged passages, such as {absent[0]}."
        if len(absent) > len(set(passage_ids)) / 2:
            raise InputError(message)
        logger.warning("%s They count as missed.", message)
    rated = ((query, place, score) for query, each in judged.items() for place, score in each.items())
    matches = [(query, place) for query, place, score in rated if score > 0 and place >= 0]
    for query in judged.keys() & corpus:  # As BEIR does.
        judged[query].setdefault(places[query], ITSELF)
    if not matches:
        raise InputError(f"{table.path} judges no passage relevant.")
    logger.info("%s: %d queries, on a corpus of %d passages.", table.path, len(judged), len(passages))
    examples = [queries[query] for query, _ in matches], [passages[place] for _, place in matches]
    return Collection(table.path, passages, [queries[query] for query in judged], list(judged.values()), examples)


def _texts_by_id(path: str) -> dict[str, str]:
    """A title goes before its text."""
    texts: dict[str, str] = {}
    for table in open_table(path, Header(("_id", "text"))).parts():
        if not table.find("text"):
            raise InputError(f"{path} has no field called text.")
        rows = zip(_required_texts(table, "_id"), texts_in(table, "title"), texts_in(table, "text"), strict=True)
        for line, (key, title, text) in zip(table.lines, rows, strict=True):
            if key in texts:
                raise InputError(f"{path}, line {line}: the _id {key} is used twice.")
            texts[key] = f"{title} {text}".strip()
    return texts
