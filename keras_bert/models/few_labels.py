"""A classifier's work with texts that have no labels, or wrong ones. `training/labelling.py` has the arithmetic."""

import logging
import random
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy import special
from sklearn.preprocessing import normalize

from keras_bert.checkpoints.reading import StoredModel
from keras_bert.datafiles.label_cells import CLASSES, label_name
from keras_bert.errors import InputError
from keras_bert.feeding.hold_out import copy_keys
from keras_bert.feeding.in_memory import Data, check_same_count
from keras_bert.layers.pooling import mean_over_tokens
from keras_bert.models import sentence_modules
from keras_bert.models.embedder import BertEmbedder
from keras_bert.text.packing import Inputs
from keras_bert.text.preprocessor import to_segments
from keras_bert.text.strings import to_python
from keras_bert.training import labelling, linear, probe
from keras_bert.training.predictor import joined
from keras_bert.training.training_data import MOST_CLASSES, Rows

logger = logging.getLogger(__name__)

LabelNames = Sequence[str] | Mapping[str, str]  # With a description of each, if it is a dict.
_MOST_TEXTS, _LEAST_TEXTS, _MOST_TO_CHOOSE_FROM = 6000, 2000, 20_000
_LONGEST_MADE_UP = 12  # Words.


def _columns(model: keras.Model, texts: Any, purpose: str) -> list[list[str]]:
    if model.labels.kind != CLASSES or model.num_labels > MOST_CLASSES:
        raise InputError(f"{purpose} needs one class for each text, of at most {MOST_CLASSES}.")
    return [to_python(column) for column in to_segments(model.feeder().named_parts(Data(texts)).x)]


def _take(columns: list[list[str]], rows: Sequence[int]) -> tuple[list[str], ...]:
    return tuple([column[row] for row in rows] for column in columns)


def start_from_names(model: keras.Model, stored: StoredModel, texts: Any, labels: Any) -> None:
    """Sets a new head and the pooler so that they classify as the source's sentence vectors do."""
    if not sentence_modules.read(stored.source):
        raise InputError(
            f"{stored.name} was not trained to make sentence vectors, so it cannot match texts to label names. "
            "Start from sentence-transformers/all-MiniLM-L6-v2, or another model of sentence-transformers."
        )
    columns = _columns(model, [] if texts is None else texts, "Starting from label names")
    if len(columns) > 1:
        raise InputError("Label names can stand in for the labels of single texts, but not of pairs.")
    labels = [None] * len(columns[0]) if labels is None else list(labels)
    check_same_count(columns[0], labels)
    ids, known = np.full(len(labels), -1), [row for row, label in enumerate(labels) if label_name(label)]
    ids[known] = model.labels.encode([labels[row] for row in known])
    if len(known) > probe.FEW_OF_A_CLASS * model.num_labels and len(np.unique(ids[known])) == model.num_labels:
        logger.info("The %d labels are enough: fine-tuning does better from them alone, without the names.", len(known))
        return
    rows = np.lexsort([np.random.default_rng(0).random(len(ids)), ids < 0])[:_MOST_TEXTS].tolist()
    [chosen], ids = _take(columns, rows), ids[rows]

    if not all(meanings := model.label_meanings()):
        name = model.label_names[meanings.index("")]
        raise InputError(f"The label {name!r} does not say what it means. Give it a description.")
    embedder = BertEmbedder.from_pretrained(stored, dtype=model.dtype_policy.name, tokenizer=model.tokenizer)
    examples = meanings + chosen + _made_up(model, meanings, _LEAST_TEXTS - len(chosen))
    features = probe.features_of(model, Rows([to_segments(examples)]))
    has_other_steps = embedder.dense or embedder.lower_case or embedder.prompt_to_embed(None)
    is_mean = embedder.pooling == ("mean",) and not has_other_steps
    vectors = normalize(features.means if is_mean and features.means is not None else embedder.embed(examples))
    name_vectors, text_vectors = vectors[: len(meanings)], vectors[len(meanings) :][: len(chosen)]
    if (teacher := labelling.from_names(name_vectors, text_vectors, ids)) is None:
        return
    if not known:
        logger.warning("With no labels the score is unknown. To find it out, label 100 rows at random and evaluate.")
    taught = linear.LabelMatrix(CLASSES, special.softmax(teacher(vectors), 1).astype(np.float32), np.ones(len(vectors)))
    probe.set_head(model, features, linear.fit(features.values, taught, probe.C_ALONE))


def _made_up(model: keras.Model, meanings: list[str], count: int) -> list[str]:
    """Texts to teach the head on where real ones are few: the labels' words, among others from the vocabulary."""
    rng, vocabulary = random.Random(0), model.require_tokenizer().vocabulary
    words = [text for each in vocabulary.surfaces[:10_000] if (text := each.decode(errors="ignore").strip()).isalpha()]
    texts = []
    for index in range(count):
        own = meanings[index % len(meanings)].split()
        mixed = rng.sample(own, rng.randint(1, min(len(own), _LONGEST_MADE_UP)))
        mixed += rng.choices(words, k=rng.randrange(_LONGEST_MADE_UP))
        texts.append(" ".join(rng.sample(mixed, len(mixed))))
    return texts


def _vectors(model: keras.Model, texts: tuple[list[str], ...]) -> dict[str, np.ndarray]:
    """Each text's mean state, at length 1, and its logits."""

    def mean_and_logits(inputs: Inputs) -> dict[str, tf.Tensor]:
        if model.max_windows > 1:
            return {"vectors": (pooled := model.pooled(inputs)), "logits": model.head(pooled)}
        encoded = model.encoder(inputs, training=False)
        mean = mean_over_tokens(tf.cast(encoded["sequence_output"], tf.float32), inputs["input_mask"])
        return {"vectors": tf.math.l2_normalize(mean, 1), "logits": model.head(encoded["pooled_output"])}

    return dict(joined(model.predict_batches(texts, instead=mean_and_logits)))


def select_to_label(model: keras.Model, texts: Any, count: int, labelled: Any) -> list[int]:
    if count < 1:
        raise InputError(f"The count of rows to label must be at least 1, but is {count}.")
    columns = _columns(model, texts, "Choosing rows to label")
    done = _columns(model, labelled, "") if labelled is not None else [[] for _ in columns]
    firsts = {key: row for row, key in reversed(list(enumerate(copy_keys(columns))))}
    rows = sorted(firsts[key] for key in firsts.keys() - {"", *copy_keys(done)})
    if not rows:
        return []
    rows = random.Random(len(done[0])).sample(rows, min(len(rows), max(_MOST_TO_CHOOSE_FROM, 2 * count)))
    pool = _take(columns, rows)
    found = _vectors(model, tuple(new + old[:_MOST_TO_CHOOSE_FROM] for new, old in zip(pool, done, strict=True)))
    vectors, known = np.split(found["vectors"], [len(rows)])
    probabilities = special.softmax(found["logits"][: len(rows)] * (not model.has_new_head()), 1)
    return [rows[place] for place in labelling.rows_to_label(vectors, probabilities, count, known)]


def find_label_errors(model: keras.Model, texts: Any, labels: Any) -> list[tuple[int, str, float]]:
    columns = _columns(model, texts, "Finding wrong labels")
    space = model.labels.named_after(labels)
    ids = space.encode(labels)
    check_same_count(columns[0], ids)
    if ids.ndim > 1 or len(np.unique(ids)) < 2:
        raise InputError("Finding wrong labels needs a name or an id for each text, of two classes or more.")
    groups = np.unique(np.array(copy_keys(columns), object), return_inverse=True)[1]
    found = labelling.doubted(_vectors(model, tuple(columns))["vectors"], ids, space.size, groups)
    return [(row, space.output_names[likelier], probability) for row, likelier, probability in found]
