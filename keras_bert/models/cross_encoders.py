"""What is particular to a classifier that reads pairs, or ranks passages by reading each with the query."""

import logging
import random
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy import stats

from keras_bert.checkpoints.reading import StoredModel
from keras_bert.layers.layout import MASKED
from keras_bert.models.embedder import BertEmbedder
from keras_bert.models.signatures import Outputs, Signature
from keras_bert.text.preprocessor import is_pair, to_tokens
from keras_bert.text.strings import to_python
from keras_bert.training.recipe import AUTO, Plan, learning_rate
from keras_bert.training.strategy import from_chief
from keras_bert.training.training_data import Sample

logger = logging.getLogger(__name__)

_PAIR_TASKS = ("mnli", "mrpc", "qnli", "qqp", "rte", "sts-b", "stsb", "wnli", "xnli")
_FEW_PAIRS, _MADE_UP_PAIRS = range(30, 1001), 6400
_EXPLAINED, _REPLACED = 0.5, 0.07


def ranking_signature(model: keras.Model) -> Signature:
    def serve(queries: tf.Tensor, passages: tf.Tensor) -> Outputs:
        """[batch] and [batch, passages]. An empty passage is padding, and comes last."""
        given = tf.where(passages != "")
        prompted = model.prompt + queries if model.prompt else queries
        repeated = to_tokens(model.require_tokenizer(), prompted, model.max_seq_length).take_rows(given[:, 0])
        scores = model.finish(model(model.read((repeated, tf.gather_nd(passages, given))), training=False))["score"]
        scores = tf.tensor_scatter_nd_update(tf.fill(tf.shape(passages), MASKED), given, scores)
        return {"scores": scores, "order": tf.math.top_k(scores, tf.shape(scores)[1]).indices}

    specs = [tf.TensorSpec([None], tf.string, "query"), tf.TensorSpec([None, None], tf.string, "passages")]
    return Signature(serve, specs)


def learn_the_cosine(model: keras.Model, sample: Sample) -> bool:
    """Reading two texts at once, a model cannot use the cosine of their vectors, and few pairs do not teach it anew.

    So if that cosine explains half of the scores' variance, the model first learns to give it, on pairs that are made
    from the same texts. Returns whether it did.
    """
    scores, encoder = sample.labels.targets[:, 0], model.encoder
    is_all_trained = encoder.trainable and not encoder.frozen_layers and not encoder.lora_rank
    has_texts = model.text_pairs and is_pair(sample.parts[0])
    if not has_texts or len(scores) not in _FEW_PAIRS or not is_all_trained or not np.ptp(scores):
        return False
    embed = BertEmbedder(encoder, normalize=True, max_seq_length=model.max_seq_length).embed
    texts = [text for column in sample.parts[0] for text in to_python(column)]
    cosines = np.multiply(*np.split(vectors := embed(texts), 2)).sum(1)
    fits = np.ptp(cosines) > 0 and (line := stats.linregress(cosines, scores)).rvalue ** 2 >= _EXPLAINED
    if not from_chief(model.distribute_strategy, np.array(fits, np.float32)):
        return False
    logger.info("The cosine of the texts' vectors already knows much of this task, so the model first learns that.")
    firsts, seconds = _similar_pairs(texts, vectors)
    with model.distribute_strategy.scope():
        student = model.copy()
    student.compile(learning_rate=2 * learning_rate(student, Plan(AUTO)))
    taught = line.intercept + line.slope * (embed(firsts) * embed(seconds)).sum(1)
    student.fit((firsts, seconds), taught, epochs=1, verbose=0)
    model.set_weights(student.get_weights())
    return True


def _similar_pairs(texts: list[str], vectors: np.ndarray) -> tuple[list[str], list[str]]:
    """Mostly near neighbours, each with a few words replaced, so that the model sees more than these texts."""
    rng, words, nearest = random.Random(0), " ".join(texts).split(), np.argsort(-vectors @ vectors.T, 1)

    def varied(text: str) -> str:
        return " ".join(rng.choice(words) if rng.random() < _REPLACED else word for word in text.split())

    rows = rng.choices(range(len(texts)), k=_MADE_UP_PAIRS)
    others = [nearest[row, int((2 * len(texts)) ** rng.random() ** 1.5) // 2] for row in rows]
    return [varied(texts[row]) for row in rows], [varied(texts[row]) for row in others]


def are_verdicts(labels: Any) -> bool:
    """Whether they are all 0 or 1, as numbers or as text. A reranker learns from those by cross-entropy."""
    return labels is not None and set(np.ravel(labels).tolist()) <= {0, 1, "0", "1"}


def reads_pairs(stored: StoredModel) -> bool:
    """Transformers does not record it. But a cross-encoder says what it is, and so does a model for entailment."""
    config = stored.config
    labels = {str(name).lower() for name in (config.get("id2label") or {}).values()}
    is_cross_encoder = "sbert_ce_default_activation_function" in config or "sentence_transformers" in config
    return is_cross_encoder or "entailment" in labels or str(config.get("finetuning_task")).lower() in _PAIR_TASKS
