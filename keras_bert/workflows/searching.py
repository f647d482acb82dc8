"""Searching with an embedder: a table's vectors, each query's best rows of another table, and hard negatives."""

import dataclasses
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from keras_bert.datafiles.examples import TextColumns
from keras_bert.datafiles.search_files import Collection
from keras_bert.datafiles.tables.delimited import write_rows
from keras_bert.datafiles.tables.table import Cell, in_parts
from keras_bert.datafiles.unlabelled import Unlabelled
from keras_bert.errors import InputError
from keras_bert.models.classifier import BertClassifier
from keras_bert.models.embedder import BertEmbedder
from keras_bert.progress import Progress
from keras_bert.scoring import reports, retrieval
from keras_bert.storage import files
from keras_bert.text.strings import to_strings
from keras_bert.training.truncation import Truncation

logger = logging.getLogger(__name__)

TextTable = Unlabelled[TextColumns]
_TEXTS_AT_ONCE = 1024
_CANDIDATES = 100
# A passage that scores within this share of the answer's score is likely one too (Moreira et al., 2024).
_MARGIN = 0.05


def embedded(
    model: BertEmbedder, texts: Iterable[str], count: int, prompt: str, name: str = ""
) -> Iterator[np.ndarray]:
    """In parts. With the `name` of their file, texts that are cut are counted."""
    progress, truncation = Progress("Embedding", count, "texts"), Truncation()
    for part in in_parts(texts, _TEXTS_AT_ONCE):
        with progress.alone():
            vectors = model.embed(part, prompt=prompt)
        if name:
            truncation.count(model, (prompt + to_strings(part),))
        progress.advance(len(part))
        yield vectors
    if not progress.finished:  # Some rows were passed over.
        progress.advance(count - progress.done)
    if name:
        truncation.report(name, model.max_seq_length)


def _joined(columns: TextColumns) -> Iterator[str]:
    return (" ".join(row).strip() for row in zip(*columns, strict=True))


def _texts(table: TextTable) -> Iterator[str]:
    return (text for columns in table.parts() for text in _joined(columns))


def write_vectors(model: BertEmbedder, table: TextTable, prompt: str, path: str) -> None:
    """A NumPy file with a row for each of the table's."""
    with files.atomic_stream(path) as stream:
        header = {"descr": "<f4", "fortran_order": False, "shape": (table.count, model.dimensions)}
        np.lib.format.write_array_header_1_0(stream, header)
        for vectors in embedded(model, _texts(table), table.count, prompt, table.name):
            stream.write(vectors.astype("<f4").tobytes())
    logger.info("Wrote %d vectors to %s%s.", table.count, path, f", with the prompt {prompt!r}" * bool(prompt))


def write_vector_rows(table: TextTable, stem: str) -> None:
    """The table again, with the number of each row's vector, which ties the vector to the row's id."""
    numbers = itertools.count()
    path = table.write(stem, lambda texts: {"vector_row": [next(numbers) for _ in texts[0]]}, {"vector_row": 0})
    logger.info("Wrote the table's own columns to %s.", path)


@dataclasses.dataclass(frozen=True)
class Search:
    """The reranker, a cross-encoder, puts each query's `rerank_top_k` best passages in a new order."""

    corpus: TextTable | None = None
    top_k: int = 10
    reranker: BertClassifier | None = None
    rerank_top_k: int = 10

    def score_reranked(self, model: BertEmbedder, examples: Collection) -> reports.Report:
        """The model's scores, and those after the reranker has put its best passages in a new order."""
        assert self.reranker
        rankings, reranked = model.rankings(examples, self.rerank_top_k), []
        progress = Progress("Reranking", len(rankings), "queries")
        for query, ranking in zip(examples.queries, rankings, strict=True):
            best, rest = ranking[: self.rerank_top_k], ranking[self.rerank_top_k :]
            with progress.alone():
                order = self.reranker.rank(query, [examples.passages[place] for place in best])
            reranked.append([best[index] for index, _ in order] + rest)
            progress.advance()
        before, after = (retrieval.ranking_scores(each, examples.judgements) for each in (rankings, reranked))
        return reports.Report(before | {f"reranked_{name}": value for name, value in after.items()})

    def write_matches(self, model: BertEmbedder, queries: TextTable, path: str) -> None:
        """A row for each query and rank, with both tables' own columns."""
        assert self.corpus
        corpus, (query_prompt, _) = self.corpus, model.search_prompts()
        asked = np.concatenate(list(embedded(model, _texts(queries), queries.count, query_prompt, queries.name)))
        count = max(self.top_k, self.rerank_top_k) if self.reranker else self.top_k
        found, scores = _best_rows(model, asked, corpus, count)
        ranks = ["rank", "score", *["reranker_score"] * bool(self.reranker)]
        header = [*(f"query_{name}" for name in queries.names), *ranks, *(f"match_{name}" for name in corpus.names)]

        def lines() -> Iterator[list[Cell]]:
            yield header
            progress = Progress("Matching", queries.count, "queries")
            for (query, own), best, similarities in zip(_rows(queries), found, scores, strict=True):
                with progress.alone():
                    order = self._order(query, [text for text, _ in best])
                for rank, (index, *reranked) in enumerate(order[: self.top_k] if query else [], 1):
                    figures = map(reports.rounded, (similarities[index], *reranked))
                    yield [*own, rank, *figures, *best[index][1]]
                progress.advance()

        with files.atomic_stream(path) as stream:
            write_rows(stream, lines())
        logger.info("Wrote each query's best rows to %s.", path)

    def _order(self, query: str, passages: Sequence[str]) -> Sequence[tuple[int] | tuple[int, float]]:
        return self.reranker.rank(query, passages) if self.reranker else [(index,) for index in range(len(passages))]


def _best_rows(model: BertEmbedder, asked: np.ndarray, corpus: TextTable, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each query's best rows and their scores. The corpus is read once, and only the best rows so far are held."""
    rows, again = itertools.tee(_distinct(_rows(corpus)))
    parts = embedded(model, (text for text, _ in again), corpus.count, model.search_prompts()[1], corpus.name)
    best, scores = np.empty((len(asked), 0), object), np.empty((len(asked), 0), np.float32)
    for vectors in parts:
        places, new_scores = retrieval.search(asked, [vectors], model.similarity, count)
        part = np.fromiter(rows, object, len(vectors))
        best, scores = np.hstack([best, part[places]]), np.hstack([scores, new_scores])
        order = np.argsort(-scores, kind="stable")[:, :count]
        best, scores = np.take_along_axis(best, order, 1), np.take_along_axis(scores, order, 1)
    return best, scores


def _distinct(rows: Iterable[tuple[str, list[Cell]]]) -> Iterator[tuple[str, list[Cell]]]:
    """The first row of each text. An empty one answers nothing. Hashes are held, as the texts may not fit in memory."""
    seen = {hash("")}
    for text, cells in rows:
        if hash(text) not in seen:
            seen.add(hash(text))
            yield text, cells


def _rows(table: TextTable) -> Iterator[tuple[str, list[Cell]]]:
    """Each row's text, and its own cells."""
    for part in table.file.parts():
        yield from zip(_joined(table.inputs_of(part)), part.flat_rows(table.names), strict=True)


def with_mined_negatives(model: BertEmbedder, data: Collection) -> Collection:
    """Each pair gets the passage that the model finds first for its query, among those that are clearly no answer."""
    (query_prompt, passage_prompt), (queries, answers, *_) = model.search_prompts(), data.examples
    asked = model.embed(data.queries, prompt=query_prompt)
    parts = embedded(model, data.passages, len(data.passages), passage_prompt)
    places, scores = retrieval.search(asked, parts, model.similarity, _CANDIDATES)

    row_of, known = {query: row for row, query in enumerate(data.queries)}, _known_answers(data)
    rows = [row_of[query] for query in queries]
    answer_scores = retrieval.pair_similarities(
        asked[rows], model.embed(answers, prompt=passage_prompt), model.similarity
    )
    negatives = []
    for query, row, answer_score in zip(queries, rows, answer_scores, strict=True):
        clear = (
            data.passages[place] for place in places[row][scores[row] < answer_score - _MARGIN * abs(answer_score)]
        )
        negatives.append(next((text for text in clear if text not in known[query]), ""))
    if not any(negatives):
        raise InputError(f"No passage of {data.name} is clearly a wrong answer. Leave --mine_negatives out.")
    logger.info("Mined a hard negative for %d of %d pairs.", sum(map(bool, negatives)), len(negatives))
    return data._replace(examples=(*data.examples, negatives))


def _known_answers(data: Collection) -> dict[str, set[str]]:
    """By text, since a corpus may hold a passage twice, and two queries may be the same."""
    known: dict[str, set[str]] = {query: {query} for query in data.queries}
    for query, judged in zip(data.queries, data.judgements, strict=True):
        known[query] |= {data.passages[place] for place, gain in judged.items() if place >= 0 and gain > 0}
    return known
