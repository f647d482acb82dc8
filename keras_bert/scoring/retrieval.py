"""Comparing vectors, exact search, and the scores of a ranking."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import tensorflow as tf
from scipy.spatial import distance

Judgements = Mapping[int, float]  # For one query: the relevance of passages, by their place in the corpus.
RANKED, SCORE_NAMES = 100, ("ndcg_at_10", "mrr_at_10", "recall_at_10", "recall_at_100")
BLOCK = 2048  # Queries, and passages, that are compared at once.


def _unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12))


# From [m, dimensions] and [n, dimensions] to [m, n]. Higher is more alike.
SIMILARITIES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "cosine": lambda a, b: _unit(a) @ _unit(b).T,
    "dot": lambda a, b: a @ b.T,
    "euclidean": lambda a, b: -distance.cdist(a, b),
    "manhattan": lambda a, b: -distance.cdist(a, b, "cityblock"),
}


def pair_similarities(firsts: np.ndarray, seconds: np.ndarray, similarity: str) -> np.ndarray:
    return np.array([SIMILARITIES[similarity](a[None], b[None]).item() for a, b in zip(firsts, seconds, strict=True)])


def search(
    queries: np.ndarray, corpus_parts: Iterable[np.ndarray], similarity: str, top_k: int
) -> tuple[np.ndarray, np.ndarray]:
    """The places and scores of each query's best passages, best first, and of equal ones the earlier first.

    Only one part of the corpus is held at a time.
    """
    blocks = np.array_split(queries, range(BLOCK, len(queries), BLOCK))
    best = [(np.zeros((len(block), 0), np.int64), np.zeros((len(block), 0), np.float32)) for block in blocks]
    start = 0
    for part in corpus_parts:
        for index, block in enumerate(blocks):
            new_scores, new_places = _top(SIMILARITIES[similarity](block, part), top_k)
            places, scores = best[index]
            scores, kept = _top(np.hstack([scores, new_scores]), top_k)
            best[index] = np.take_along_axis(np.hstack([places, start + new_places.astype(np.int64)]), kept, 1), scores
        start += len(part)
    return np.concatenate([places for places, _ in best]), np.concatenate([scores for _, scores in best])


def _top(scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """NumPy has no partial sort that keeps equal values in order."""
    values, columns = tf.math.top_k(scores, min(count, scores.shape[1]))
    return values.numpy(), columns.numpy()


def ranking_scores(rankings: Iterable[Sequence[int]], judgements: Sequence[Judgements]) -> dict[str, float]:
    """Means over the queries, as trec_eval defines them: a passage's gain is its relevance."""
    rows = [_scores_of(ranking, judged) for ranking, judged in zip(rankings, judgements, strict=True)]
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


def _scores_of(ranking: Sequence[int], judged: Judgements) -> dict[str, float]:
    gains = np.array([max(judged.get(place, 0), 0) for place in ranking])
    ideal = np.sort([gain for gain in judged.values() if gain > 0])[::-1]
    found = np.flatnonzero(gains[:10])
    return {
        "ndcg_at_10": _discounted(gains[:10]) / _discounted(ideal[:10]) if len(ideal) else 0.0,
        "mrr_at_10": 1 / (found[0] + 1) if len(found) else 0.0,
        **{f"recall_at_{k}": np.count_nonzero(gains[:k]) / max(len(ideal), 1) for k in (10, 100)},
    }


def _discounted(gains: np.ndarray) -> float:
    return float(np.sum(gains / np.log2(np.arange(len(gains)) + 2)))
