"""Classification and regression, of single texts and of pairs."""

from collections.abc import Sequence
from typing import Any, Unpack

import keras
import numpy as np
import tensorflow as tf

from keras_bert.checkpoints import writing
from keras_bert.checkpoints.reading import StoredModel
from keras_bert.config.bert_config import BertConfig
from keras_bert.datafiles.examples import Examples
from keras_bert.datafiles.label_cells import CLASSES, MULTI_LABEL, REGRESSION, NamesById
from keras_bert.errors import InputError
from keras_bert.feeding import ids
from keras_bert.feeding.encoding import Texts
from keras_bert.feeding.in_memory import Data, check_same_count
from keras_bert.layers.layout import MASKED
from keras_bert.models import explaining, sentence_modules
from keras_bert.models.encoder import BertEncoder
from keras_bert.models.labelled import LabelledTask
from keras_bert.models.pretrained import Claim
from keras_bert.models.settings import Settings
from keras_bert.models.signatures import ExportOptions, Outputs, Signature
from keras_bert.models.task import TaskOptions
from keras_bert.scoring import calibration, metrics, reports
from keras_bert.text import windows
from keras_bert.text.packing import Inputs
from keras_bert.text.preprocessor import is_pair, to_tokens
from keras_bert.training import probe
from keras_bert.training.objectives import Objective
from keras_bert.training.predictor import joined
from keras_bert.training.recipe import PROBE

_PROBLEM_TYPES = {
    CLASSES: "single_label_classification",
    MULTI_LABEL: "multi_label_classification",
    REGRESSION: "regression",
}
_SCORE_NAMES = {
    CLASSES: ("accuracy", "f1", "matthews", "loss"),
    MULTI_LABEL: ("f1", "accuracy", "exact_match", "loss"),
    REGRESSION: ("loss", "pearson", "spearman"),
}
_PAIR_TASKS = ("mnli", "mrpc", "qnli", "qqp", "rte", "sts-b", "stsb", "wnli", "xnli")


@keras.saving.register_keras_serializable(package="keras_bert")
class BertClassifier(LabelledTask):
    """One output layer on the pooled output. Labels are ids, names, rows of probabilities, or scores.

    >>> model = BertClassifier(config, label_names=["bad", "good"], tokenizer=tokenizer)
    >>> model.compile()
    >>> history = model.fit(["a good film", "a bad film"], ["good", "bad"], verbose=0)
    >>> [(first, p), (second, q)] = model.classify(["a film"], top_k=2)[0]
    >>> sorted([first, second]), round(p + q, 3)
    (['bad', 'good'], 1.0)

    Args:
        config: A `BertConfig` or a `BertEncoder`.
        num_labels: 1 means regression.
        label_names: In place of `num_labels`. They are kept with the model.
        multi_label: Each label is decided on its own.
        text_pairs: Whether the model reads pairs, which its export then expects. `fit` sets it.
        max_windows: Above 1, a long text is read as up to so many overlapping windows, pooled into one prediction.
            Of a pair, the second text slides.
        prompt: A text to put before each text, or before the first of a pair.
        activation_fn: What sentence-transformers applies to the logits. It is only stored: a score here is the logit.
    """

    ARCHITECTURE = "BertForSequenceClassification"
    OTHER_TENSOR_NAMES = {"output_weights": "classifier.weight", "output_bias": "classifier.bias"}  # noqa: RUF012
    HEAD_NAME = "classifier"
    PREDICTION_SETTINGS = ("activation_fn",)

    def __init__(
        self,
        config: BertConfig | BertEncoder,
        num_labels: int | None = None,
        label_names: Sequence[str] | None = None,
        multi_label: bool = False,
        text_pairs: bool = False,
        max_windows: int = 1,
        prompt: str = "",
        activation_fn: str | None = None,
        **kwargs: Unpack[TaskOptions],
    ) -> None:
        super().__init__(config, num_labels, label_names, **kwargs)
        if max_windows < 1:
            raise InputError(f"max_windows must be at least 1, but is {max_windows}.")
        self.labels = self.labels.as_kind(_kind(self.num_labels, multi_label))
        self.text_pairs = text_pairs
        self.max_windows = max_windows
        self.prompt, self.activation_fn = prompt, activation_fn

    @property
    def multi_label(self) -> bool:
        return self.labels.kind == MULTI_LABEL

    @property
    def is_regression(self) -> bool:
        return self.labels.kind == REGRESSION

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        pooled = self.encoder.pool(inputs, training)
        if pooled.shape.rank == 3:
            # The maximum keeps what one window found, however many others found nothing.
            is_window = inputs["input_mask"][..., :1] > 0
            pooled = tf.reduce_max(tf.where(is_window, pooled, pooled[:, :1]), 1)
        return self.head(self.drop(pooled, training))

    def objectives(self) -> Objective:
        return Objective(self.labels)

    def _adapt_to(self, x: Any, y: Any) -> None:
        super()._adapt_to(x, y)
        if not ids.has_ids(x):
            self.text_pairs = is_pair(x) and len(x) == 2

    def start_head(self, rows: Data) -> str | None:
        has_classes = self.labels.kind == CLASSES and rows.y is not None and rows.y.shape.rank == 1
        is_plain = self.max_windows == 1 and not self.config.causal and self.num_labels <= probe.MOST_CLASSES
        return PROBE if self.has_new_head() and has_classes and is_plain and probe.start(self, rows) else None

    def loss_for(self, rows: Data) -> str | None:
        is_reranker = not self.has_new_head() and self.is_regression and self.text_pairs
        return "binary_crossentropy" if is_reranker and are_verdicts(rows.y) else None

    def score_names(self, examples: Examples) -> tuple[str, ...]:
        """The scores by which the best model may be chosen, the usual one first."""
        if self.is_regression and self.text_pairs and are_verdicts(examples.labels):
            return "auc", *_SCORE_NAMES[REGRESSION]
        return _SCORE_NAMES[self.labels.kind]

    def labels_of(self, examples: Examples) -> np.ndarray:
        """A file's labels as the loss takes them."""
        order = examples.label_names if isinstance(examples.label_names, NamesById) else ()
        return self.labels.encode(examples.require_labels(), examples.name, order)

    def score(self, examples: Examples, batch_size: int | None = None) -> reports.Report:
        texts, true = examples.texts, self.labels_of(examples)
        batches = self.predict_batches(texts, batch_size)
        if self.labels.kind == CLASSES:
            verdicts = joined((rows, metrics.Verdicts.of(true[rows], logits)) for rows, logits in batches)
            return reports.for_classes(texts, self.label_names, true, verdicts)
        if self.multi_label:
            return reports.for_multi_label(texts, self.label_names, true, joined(batches))
        return reports.for_scores(texts, true, joined(batches)[:, 0])

    def calibrate(self, texts: Any, labels: Any, batch_size: int | None = None) -> float:
        """Scales the head so that its probabilities are honest on examples that it was not trained on.

        No label changes. Returns the temperature that the logits were divided by.
        """
        if self.is_regression:
            raise InputError("A model with one output gives a score, so it has no probabilities to calibrate.")
        logits, targets = self._results(texts, batch_size)["logits"], self.labels.encode(labels)
        check_same_count(logits, targets)
        if not len(targets):
            raise InputError("There are no examples.")
        if self.multi_label:  # Each label is a choice between no and yes.
            logits = np.stack([np.zeros(logits.size), logits.ravel()], 1)
            targets = np.stack([1 - targets.ravel(), targets.ravel()], 1)
        elif targets.ndim == 1:
            targets = targets[:, None] == np.arange(self.num_labels)
        found = calibration.temperature(targets, logits)
        self.head.set_weights([weight / found for weight in self.head.get_weights()])
        return found

    def classify(
        self, texts: Any, batch_size: int | None = None, top_k: int | None = None, with_probabilities: bool = False
    ) -> list[Any]:
        """Each text's label name, its list of names if `multi_label`, or its score for regression.

        Args:
            texts: Anything that `predict` takes.
            batch_size: By default, texts are batched by their token count.
            top_k: Give a list of the k likeliest labels instead, each as (name, probability).
            with_probabilities: Give (name, probability) in place of each name.
        """
        if top_k is not None and top_k < 1:
            raise InputError(f"top_k must be at least 1, but is {top_k}.")
        if self.is_regression and (top_k or with_probabilities):
            raise InputError("A model with one output gives a score, not labels with probabilities.")
        if self.text_pairs and isinstance(texts, list) and texts and isinstance(texts[0], str):
            raise InputError("This model reads pairs, but got single texts. Give a tuple: (first_texts, second_texts).")
        by_row: dict[int, Any] = {}
        for rows, results in self.predict_batches(texts, batch_size, finish=self.finish):
            by_row.update(zip(rows.tolist(), self._labels(results, top_k, with_probabilities), strict=True))
        return [by_row[row] for row in range(len(by_row))]

    def _labels(self, results: dict[str, np.ndarray], top_k: int | None, with_probabilities: bool) -> list[Any]:
        if self.is_regression:
            return list(results["score"].tolist())
        names, logits, probabilities = self.label_names, results["logits"], results["probabilities"]

        def labels_at(row: int, columns: np.ndarray) -> list[Any]:
            if top_k or with_probabilities:
                return [(names[column], float(probabilities[row, column])) for column in columns]
            return [names[column] for column in columns]

        if top_k:
            return [labels_at(row, np.argsort(-each, kind="stable")[:top_k]) for row, each in enumerate(logits)]
        if self.multi_label:
            return [labels_at(row, np.flatnonzero(each > 0)) for row, each in enumerate(logits)]
        return [labels_at(row, each.argmax(keepdims=True))[0] for row, each in enumerate(logits)]

    def explain(
        self, text: str, text_b: str | None = None, label: str | None = None, most_points: int = explaining.MOST_POINTS
    ) -> explaining.Explanation:
        """(word, weight) for each word of one text or pair. A notebook shows them in colour.

        The weights sum to the label's logit, less its logit when every token is the mask token.

        Args:
            text: Its words come back as they are spelled here.
            text_b: The second text of a pair.
            label: By default the predicted one.
            most_points: About how many passes through the model it may take. Most texts need under fifty.
        """
        texts = [text] if text_b is None else [text, text_b]
        if not all(isinstance(each, str) for each in texts) or (self.text_pairs and text_b is None):
            raise InputError("explain takes one text, or for a model that reads pairs two: explain(first, second).")
        if self.max_windows > 1:
            raise InputError("explain cannot follow a text through windows. Load the model with max_windows=1.")
        if label is not None and label not in self.label_names:
            raise InputError(f"There is no label {label!r}. This model has: {self.labels}.")
        if label is None:
            label = self.label_names[self._results(tuple([each] for each in texts), None)["logits"][0].argmax()]
        return explaining.explain(self, texts, self.prompt, self.label_names.index(label), label, most_points)

    def rank(self, query: str, passages: Sequence[str], top_k: int | None = None) -> list[tuple[int, float]]:
        """Reads the query with each passage, and gives (index, score) with the best first. It needs one output."""
        if not self.is_regression:
            raise InputError(f"Ranking needs a model with one output, but this one has {self.num_labels} labels.")
        if not isinstance(query, str) or isinstance(passages, str):
            raise InputError("Give one query and a list of passages.")
        if top_k is not None and top_k < 1:
            raise InputError(f"top_k must be at least 1, but is {top_k}.")
        scores = self._results(([query] * len(passages), passages), None)["score"]
        return [(int(index), float(scores[index])) for index in np.argsort(-scores, kind="stable")[:top_k]]

    def _serve_ranking(self, queries: tf.Tensor, passages: tf.Tensor) -> Outputs:
        """[batch] and [batch, passages]. An empty passage is padding, and comes last."""
        given = tf.where(passages != "")
        [queries] = self._prompted((queries,))
        repeated = to_tokens(self.require_tokenizer(), queries, self.max_seq_length).take_rows(given[:, 0])
        scores = self._serve_texts((repeated, tf.gather_nd(passages, given)))["score"]
        scores = tf.tensor_scatter_nd_update(tf.fill(tf.shape(passages), MASKED), given, scores)
        return {"scores": scores, "order": tf.math.top_k(scores, tf.shape(scores)[1]).indices}

    def _results(self, texts: Any, batch_size: int | None) -> dict[str, np.ndarray]:
        return dict(joined(self.predict_batches(texts, batch_size, finish=self.finish)))

    def _prompted(self, texts: Texts) -> Texts:
        """A first text that is tokens already has its prompt."""
        return (self.prompt + texts[0], *texts[1:]) if self.prompt and tf.is_tensor(texts[0]) else texts

    def read(self, texts: Texts) -> Inputs:
        """[batch, length], or with windows [batch, windows, length]."""
        if self.max_windows == 1:
            return super().read(self._prompted(texts))
        found = self._windows(texts)
        shape = [None, self.max_windows if self.jit_compile else None, None]

        def by_text(column: tf.Tensor) -> tf.Tensor:
            grouped = tf.RaggedTensor.from_value_rowids(column, found.rows, tf.size(texts[-1]), validate=False)
            return grouped.to_tensor(0, shape=shape)

        return {name: by_text(column) for name, column in found.inputs.items()}

    def _windows(self, texts: Texts) -> windows.Windows:
        tokenizer, length = self.require_tokenizer(), self.max_seq_length
        lead_limit = length // 4 if len(texts) == 2 else 0
        room = length - tokenizer.vocabulary.special_tokens.positions(len(texts)) - lead_limit
        stride = max(room * 3 // 4, 1)
        max_tokens = room + (self.max_windows - 1) * stride
        *lead, text = (to_tokens(tokenizer, part, max_tokens) for part in self._prompted(texts))
        prefix = lead[0].at_most(lead_limit) if lead else None
        return windows.slide(text, tokenizer.vocabulary, length, stride, prefix, max_tokens, pad_to_longest=True)

    def is_truncated(self, texts: Texts) -> tf.Tensor:
        return self._windows(texts).truncated if self.max_windows > 1 else super().is_truncated(self._prompted(texts))

    def beyond_ids(self) -> str | None:
        return f"max_windows={self.max_windows}" if self.max_windows > 1 else None

    def serving_signatures(self, options: ExportOptions) -> dict[str, Signature]:
        signatures = super().serving_signatures(options)
        if self.is_regression:
            specs = [tf.TensorSpec([None], tf.string, "query"), tf.TensorSpec([None, None], tf.string, "passages")]
            signatures["rank"] = Signature(self._serve_ranking, specs)
        return signatures | ({"serving_default": signatures["text_pair"]} if self.text_pairs else {})

    def _hub_config(self) -> dict[str, Any]:
        activation = {"sentence_transformers": {"activation_fn": self.activation_fn}} if self.activation_fn else {}
        return super()._hub_config() | {"problem_type": _PROBLEM_TYPES[self.labels.kind], **activation}

    def _stored_contents(self) -> writing.Contents:
        others = sentence_modules.cross_encoder_files(self.prompt, self.activation_fn, self.max_seq_length)
        return super()._stored_contents()._replace(other_files=others if self.prompt and self.text_pairs else {})

    @classmethod
    def claim(cls, stored: StoredModel) -> Claim:
        """A head that names no other task, as in a TF1 checkpoint, is a classifier's."""
        has_head = "classifier.weight" in stored.tensors and not stored.is_ours
        return max(super().claim(stored), Claim.TASK_HEAD if has_head else Claim.NONE)

    @classmethod
    def _adopt_head(cls, stored: StoredModel, given: Settings) -> Settings | None:
        multi_label = stored.config.get("problem_type") == _PROBLEM_TYPES[MULTI_LABEL]
        if given.get("multi_label", multi_label) != multi_label:
            return None
        settings = super()._adopt_head(stored, given)
        if settings and not stored.is_ours:
            published = {"text_pairs": _reads_pairs(stored), **cls._published_length(stored)}
            settings = published | sentence_modules.read_cross_encoder(stored.source) | settings
        return settings and settings | {"multi_label": multi_label}


def are_verdicts(labels: Any) -> bool:
    """Whether they are all 0 or 1, as numbers or as text. A reranker learns from those by cross-entropy."""
    return labels is not None and set(np.ravel(labels).tolist()) <= {0, 1, "0", "1"}


def _reads_pairs(stored: StoredModel) -> bool:
    """Transformers does not record it. But a cross-encoder says what it is, and so does a model for entailment."""
    config = stored.config
    labels = {str(name).lower() for name in (config.get("id2label") or {}).values()}
    is_cross_encoder = "sbert_ce_default_activation_function" in config or "sentence_transformers" in config
    return is_cross_encoder or "entailment" in labels or str(config.get("finetuning_task")).lower() in _PAIR_TASKS


def _kind(num_labels: int, multi_label: bool) -> str:
    if multi_label:
        return MULTI_LABEL
    return REGRESSION if num_labels == 1 else CLASSES
