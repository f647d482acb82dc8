"""Each word's share of a logit, by integrated gradients (Sundararajan et al., 2017)."""

import html
import logging
from collections.abc import Sequence

import numpy as np
import regex
import tensorflow as tf

from keras_bert.errors import InputError
from keras_bert.models.encoder import BLEND, BLENDED_WITH
from keras_bert.models.task import BertTask
from keras_bert.text import packing
from keras_bert.text.packing import Inputs
from keras_bert.text.strings import to_strings

logger = logging.getLogger(__name__)

MOST_POINTS = 1024
_FIRST_POINTS, _TOLERANCE = 9, 0.02  # The second is a share of the logit's change.
_TOKENS_AT_ONCE = 1024
_WORD = regex.compile(r"(?V1)[\w--\p{Han}]+(?:['’.-][\w--\p{Han}]+)*|(?=\S)\X")


class Explanation(list[tuple[str, float]]):
    """(word, weight) for each word that the model read. The weights sum to `logit - baseline_logit`."""

    label: str
    logit: float
    baseline_logit: float  # With every token of the text replaced by the mask token.

    def strongest(self, count: int) -> list[str]:
        """The words that speak most for the label."""
        return [word for word, weight in sorted(self, key=lambda each: -each[1])[:count] if weight > 0]

    def _repr_html_(self) -> str:
        largest = max((abs(weight) for _, weight in self), default=0) or 1
        spans = (
            f'<span title="{weight:+.3f}" style="background: rgba({"0, 114, 178" if weight > 0 else "213, 94, 0"}, '
            f'{0.6 * abs(weight) / largest:.2f})">{html.escape(word)}</span>'
            for word, weight in self
        )
        # The classes keep a notebook from typesetting what stands between two dollar signs.
        return f'<p class="tex2jax_ignore mathjax_ignore"><b>{html.escape(self.label)}</b>: {" ".join(spans)}</p>'


def explain(
    model: BertTask, texts: Sequence[str], prompt: str, output: int, label: str, most_points: int
) -> Explanation:
    """`texts` are one example's. Special tokens and the prompt stay in the baseline, and get no share."""
    inputs, words, word_at = _read_words(model, texts, prompt)
    vocabulary = model.require_tokenizer().vocabulary
    blank = vocabulary.ids.get(vocabulary.special_tokens.mask, vocabulary.unk_id)
    inputs[BLENDED_WITH] = tf.where(word_at >= 0, blank, inputs["input_word_ids"])
    shares, logits = _integrate(model, inputs, output, most_points)

    weights = np.bincount(word_at[word_at >= 0], shares[word_at >= 0], len(words))
    was_read = set(word_at.tolist())
    found = Explanation((word, float(weights[index])) for index, word in enumerate(words) if index in was_read)
    found.label, found.baseline_logit, found.logit = label, float(logits[0]), float(logits[-1])
    return found


def _read_words(model: BertTask, texts: Sequence[str], prompt: str) -> tuple[Inputs, list[str], np.ndarray]:
    """The model's inputs, the words of all the texts, and the word of each position or else -1."""
    tokenizer, words, ids, numbers = model.require_tokenizer(), list[str](), [], []
    for lead, text in zip((prompt, ""), texts, strict=False):
        tokens = tokenizer.tokenize_with_offsets([lead + text])
        starts, ends = (column.values.numpy() - len(lead) for column in (tokens.starts, tokens.ends))
        spans = _word_spans(text, starts, ends)
        # A token belongs to the last word that begins before its end.
        own = np.searchsorted([start for start, _ in spans], ends, "left") - 1
        ids.append(tokens.ids)
        numbers.append(tokens.ids.with_values(np.where(own < 0, 0, tokenizer.vocab_size + len(words) + own)))
        words += [text[start:end] for start, end in spans]

    def packed(rows: list[tf.RaggedTensor]) -> Inputs:
        segments = packing.trim(
            list(map(packing.Segment.of, rows)), model.max_seq_length, tokenizer.vocabulary.special_tokens
        )
        return packing.pack(segments, tokenizer.vocabulary)

    inputs, read = packed(ids), model.read(tuple(to_strings([text]) for text in texts))
    if not np.array_equal(inputs["input_word_ids"][0], read["input_word_ids"][read["input_mask"] > 0]):
        raise InputError(f"{type(model).__name__} reads text in a way of its own, which explain cannot follow.")
    return inputs, words, np.maximum(packed(numbers)["input_word_ids"][0].numpy() - tokenizer.vocab_size, -1)


def _word_spans(text: str, token_starts: np.ndarray, token_ends: np.ndarray) -> list[tuple[int, int]]:
    """Words that share a token count as one."""
    inside = {place for start, end in zip(token_starts, token_ends, strict=True) for place in range(start + 1, end)}
    spans: list[tuple[int, int]] = []
    for word in _WORD.finditer(text):
        is_joined = spans and spans[-1][1] in inside and word.start() in inside
        spans.append((spans.pop()[0] if is_joined else word.start(), word.end()))
    return spans


def _integrate(model: BertTask, inputs: Inputs, output: int, most_points: int) -> tuple[np.ndarray, np.ndarray]:
    """Each position's share, and the logit along the way.

    The logit often turns within a short stretch of the way. So trapezoids are halved where they miss its change.
    """
    points = np.linspace(0, 1, _FIRST_POINTS)
    logits, gradients = _gradients(model, inputs, output, points)
    while True:
        areas = np.diff(points)[:, None] * (gradients[1:] + gradients[:-1]) / 2
        errors = areas.sum(1) - np.diff(logits)
        allowed = _TOLERANCE * max(abs(logits[-1] - logits[0]), 1e-3)
        is_close = abs(errors.sum()) <= allowed and np.abs(errors).sum() <= 5 * allowed
        if is_close or len(points) >= most_points:
            if not is_close and most_points == MOST_POINTS:
                logger.warning("The weights miss the logit's change by %.2g. Try the model in float32.", errors.sum())
            return areas.sum(0), logits
        worst = np.flatnonzero(np.abs(errors) >= np.abs(errors).mean() / 2)
        middles = (points[worst] + points[worst + 1]) / 2
        new_logits, new_gradients = _gradients(model, inputs, output, middles)
        points, logits = np.insert(points, worst + 1, middles), np.insert(logits, worst + 1, new_logits)
        gradients = np.insert(gradients, worst + 1, new_gradients, 0)


def _gradients(model: BertTask, inputs: Inputs, output: int, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At each point of the way, the logit and its derivative by each position's blend."""
    length, logits, gradients = inputs["input_mask"].shape[1], [], []
    at_once = max(_TOKENS_AT_ONCE // length, 1)
    for part in np.array_split(points.astype(np.float32), range(at_once, len(points), at_once)):
        blend = tf.constant(np.repeat(part[:, None], length, 1))
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(blend)
            rows = {name: tf.repeat(column, len(part), 0) for name, column in inputs.items()}
            logits.append(tf.gather(model(rows | {BLEND: blend}, training=False), output, axis=1))
        gradients.append(tape.gradient(logits[-1], blend))
    return np.concatenate(logits).astype(float), np.concatenate(gradients).astype(float)
