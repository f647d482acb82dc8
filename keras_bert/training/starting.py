"""Starting weights that spare a new BERT its first thousands of updates. The architecture does not change.

From random weights, a BERT guesses by word frequency until its heads learn to look at their neighbours and its word
vectors learn which words go together. Both can be written down beforehand.
"""

import itertools
import logging
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy import sparse

from keras_bert.config.bert_config import BertConfig
from keras_bert.cores import one_blas_thread
from keras_bert.corpus.masking import unmask
from keras_bert.errors import InputError
from keras_bert.families.family import family_of
from keras_bert.feeding import ids
from keras_bert.layers.block import TransformerBlock
from keras_bert.layers.embeddings import Embeddings
from keras_bert.progress import Progress

logger = logging.getLogger(__name__)

# Larger word vectors would pre-train as well, but fine-tuning would hardly move them. The decoder's gain makes up.
WORD_SIZE, DECODER_GAIN = 0.016, 5.0
WAVE_SIZE = 1.9  # The amplitude of the waves that carry position, in root mean squares of the word vectors.
PEAK_SCORE = 9.0  # A head's attention score for its own neighbour.
TOKENS_PER_WORD = 256  # How much text is counted, for each word of the vocabulary.
_OFFSETS, _CAUSAL_OFFSETS = (1, -1, 2, -2), (-1, -2, -3, -4)


class WordCounts(NamedTuple):
    """How often each token occurs, and how often each stands right before each other one."""

    tokens: np.ndarray
    pairs: sparse.csr_array


def count_words(batches: Iterable[dict[str, tf.Tensor]], vocab_size: int) -> WordCounts:
    """Reads batches of records, with their masks undone, until it has enough text or they end."""
    lefts, rights, progress = [], [], Progress("Counting words", None, "tokens")
    for record in map(ids.completed, batches):
        masks = (record[f"masked_lm_{name}"] for name in ("positions", "ids", "weights"))
        text, real = unmask(record["input_word_ids"], *masks).numpy(), np.asarray(record["input_mask"])[:, 1:] > 0
        lefts.append(text[:, :-1][real])
        rights.append(text[:, 1:][real])
        progress.advance(len(rights[-1]))
        if progress.done >= TOKENS_PER_WORD * vocab_size:
            break
    if not progress.done:
        raise InputError("There are no records to count words in.")
    left, right = np.concatenate(lefts), np.concatenate(rights)
    pairs = sparse.csr_array((np.ones(len(left), np.float32), (left, right)), (vocab_size, vocab_size))
    return WordCounts(np.bincount(right, minlength=vocab_size) + 0.5, pairs)


def word_vectors(counts: WordCounts, table: np.ndarray) -> np.ndarray:
    """A table in which words with the same neighbours lie close together, and some of the random `table` remains.

    The vectors are the singular vectors of the words' mutual information with their left and right neighbours.
    """
    from sklearn.utils.extmath import randomized_svd

    logger.info("Computing starting vectors for %d words. For BERT-base that takes about half a minute.", len(table))
    pairs = counts.pairs.tocoo()
    by_chance = counts.tokens[pairs.row] * counts.tokens[pairs.col] / counts.tokens.sum()
    pairs.data = np.log1p(pairs.data / by_chance).astype(np.float32)
    vocab_size, width = table.shape
    contexts = sparse.hstack([pairs, pairs.T], format="csr")
    with one_blas_thread():
        vectors, sizes, _ = randomized_svd(contexts, min(width + 1, vocab_size), n_iter=3, random_state=0)
        rotation, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(width, len(sizes) - 1)))
    vectors = vectors[:, 1:] * np.sqrt(sizes[1:])  # The first says little but how common a word is.
    vectors = _unit_rows(vectors @ rotation.T)  # The rotation gives every dimension the same share.
    return WORD_SIZE * np.sqrt(width) * _unit_rows(vectors + 0.3 * _unit_rows(table))


def _unit_rows(matrix: np.ndarray) -> np.ndarray:
    return np.asarray(matrix / (np.linalg.norm(matrix, axis=1, keepdims=True) + 1e-6))


def position_width(config: BertConfig) -> int:
    """How many of the first dimensions carry position in the local start: a quarter, if one head can read so many."""
    if config.embedding_width != config.hidden_size or not family_of(config.family).design.has_position_table:
        raise InputError("local_start needs a position table as wide as the blocks. Turn it off for this model.")
    head_size = config.hidden_size // config.num_attention_heads
    return 2 * max(min(config.hidden_size // 8, head_size // 2), 1)


def start_locally(embeddings: Embeddings, blocks: Iterable[TransformerBlock]) -> None:
    """Makes each head attend to one neighbour: the next token, the one before, and so on by turns.

    Positions are written as cosine and sine waves. A head's key matrix copies them, and its query matrix rotates them
    forward by the head's offset, so a query matches the key that lies that far away.
    """
    config = embeddings.config
    if embeddings.positions is None:
        raise InputError(f"A local start needs a table of positions, which {config.family} does not have.")
    width, head_size = position_width(config), config.hidden_size // config.num_attention_heads
    frequencies = np.geomspace(0.6 * np.pi, 0.6 * np.pi / 40, width // 2)
    angles = np.arange(config.max_position_embeddings)[:, None] * frequencies

    words, positions = embeddings.words.numpy(), 0.06 * embeddings.positions.numpy()
    words[:, :width] *= 0.2
    word_variance = float(np.mean(np.square(words[:, width:])))
    amplitude = WAVE_SIZE * np.sqrt(word_variance)
    positions[:, :width] += amplitude * np.concatenate([np.cos(angles), np.sin(angles)], 1)
    embeddings.words.assign(words)
    embeddings.positions.assign(positions)
    if embeddings.segments is not None:
        embeddings.segments.assign(0.2 * embeddings.segments.numpy())

    wave_energy = amplitude**2 * width / 2
    variance = (wave_energy + word_variance * (config.hidden_size - width)) / config.hidden_size  # LayerNorm's.
    gain = np.sqrt(PEAK_SCORE * np.sqrt(head_size) * variance / wave_energy)
    offsets = itertools.cycle(_CAUSAL_OFFSETS if config.causal else _OFFSETS)
    for block in blocks:
        kernel = block.attention.qkv.kernel.numpy()  # [hidden, queries + keys + values]
        for query in range(0, config.hidden_size, head_size):
            key = config.hidden_size + query
            kernel[:width, query : query + width] += gain * _rotation(frequencies * next(offsets))
            kernel[:width, key : key + width] += gain * np.eye(width)
        block.attention.qkv.kernel.assign(kernel)


def _rotation(angles: np.ndarray) -> np.ndarray:
    cos, sin = np.diag(np.cos(angles)), np.diag(np.sin(angles))
    return np.block([[cos, sin], [-sin, cos]])
