"""Classification and regression, of single texts and of pairs."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any, Self, Unpack

import keras
import numpy as np
import tensorflow as tf

from keras_bert.checkpoints import writing
from keras_bert.checkpoints.reading import StoredModel
from keras_bert.config.bert_config import BertConfig
from keras_bert.datafiles.examples import Examples
from keras_bert.datafiles.label_cells import CLASSES, MULTI_LABEL, REGRESSION, NamesById, marked_as_positive
from keras_bert.errors import InputError
from keras_bert.feeding import ids
from keras_bert.feeding.encoding import Texts
from keras_bert.feeding.in_memory import check_same_count
from keras_bert.models import explaining, few_labels, sentence_modules, windowed
from keras_bert.models.cross_encoders import are_verdicts, learn_the_cosine, ranking_signature, reads_pairs
from keras_bert.models.encoder import BertEncoder
from keras_bert.models.labelled import LabelledTask
from keras_bert.models.pretrained import Claim
from keras_bert.models.settings import Settings
from keras_bert.models.signatures import ExportOptions, Outputs, Signature
from keras_bert.models.task import TaskOptions
from keras_bert.scoring import calibration, metrics, reports
from keras_bert.sources.source import resolve
from keras_bert.storage import files
from keras_bert.text.packing import Inputs
from keras_bert.text.preprocessor import is_pair
from keras_bert.training import probe
from keras_bert.training.objectives import Objective
from keras_bert.training.predictor import joined
from keras_bert.training.recipe import Plan
from keras_bert.training.training_data import TrainingData

logger = logging.getLogger(__name__)

_PROBLEM_TYPES = {
    CLASSES: "single_label_classification",
    MULTI_LABEL: "multi_label_classification",
    REGRESSION: "regression",
}
_SCORE_NAMES = {
    CLASSES: ("accuracy", "f1", "matthews", "loss"),
    MULTI_LABEL: ("f1", "macro_f1", "accuracy", "exact_match", "loss"),
    REGRESSION: ("loss", "pearson", "spearman"),
}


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
        positive_label: Of two classes, the one that scores such as F1 are about. By default `fit` chooses it.
        threshold: A class whose probability is lower is not given. `calibrate` sets it.
        activation_fn: What sentence-transformers applies to the logits. It is only stored: a score here is the logit.
    """

    ARCHITECTURE = "BertForSequenceClassification"
    USAGE = 'classify(["A text."])  # For pairs: (["A first text."], ["A second."])'
    OTHER_TENSOR_NAMES = {"output_weights": "classifier.weight", "output_bias": "classifier.bias"}  # noqa: RUF012
    HEAD_NAME = "classifier"
    PREDICTION_SETTINGS = ("activation_fn", "threshold")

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
        positive_label: str | None = None,
        threshold: float | None = None,
        **kwargs: Unpack[TaskOptions],
    ) -> None:
        super().__init__(config, num_labels, label_names, **kwargs)
        if max_windows < 1:
            raise InputError(f"max_windows must be at least 1, but is {max_windows}.")
        self.labels = self.labels.as_kind(
            MULTI_LABEL if multi_label else CLASSES if self.num_labels > 1 else REGRESSION
        )
        self.text_pairs = text_pairs
        self.max_windows = max_windows
        self.prompt, self.activation_fn = prompt, activation_fn
        self.positive_label, self.threshold = positive_label, threshold
        self.label_descriptions: dict[str, str] = {}  # They help to start a new head, and are not stored.
        if positive_label is not None and (self.positive is None or self.labels.find(str(positive_label)) is None):
            raise InputError(f"positive_label must be one of two classes, but is {positive_label!r} of: {self.labels}.")
        if threshold is not None and self.labels.kind != CLASSES:
            raise InputError("A threshold needs one class for each text.")

    @classmethod
    def from_label_names(
        cls,
        source: files.StrPath,
        label_names: few_labels.LabelNames,
        texts: Any = None,
        labels: Any = None,
        **kwargs: Any,
    ) -> Self:
        """A classifier that needs no labels: it gives a text the name that is closest to it in meaning.

        Args:
            source: A model of sentence-transformers.
            label_names: A list, or a dict of names and descriptions.
            texts: Texts like those that it will meet. They make it much better.
            labels: Those that some of the texts have, and None for the others. The model then needs `fit` on them.
            **kwargs: As for `from_pretrained`.
        """
        stored = StoredModel.open(resolve(source, kwargs.pop("revision", None)))
        model = cls.from_pretrained(stored, label_names=label_names, **kwargs)
        if isinstance(label_names, Mapping):
            model.label_descriptions = dict(zip(model.label_names, label_names.values(), strict=True))
        few_labels.start_from_names(model, stored, texts, labels)
        return model

    def label_meanings(self) -> list[str]:
        """The text that stands for each class. It is empty for a name that is only a number, with no description."""
        words = [name.replace("_", " ") if any(map(str.isalpha, name)) else "" for name in self.label_names]
        descriptions = map(self.label_descriptions.get, self.label_names)
        return [": ".join(filter(None, parts)) for parts in zip(words, descriptions, strict=True)]

    def select_to_label(self, texts: Any, count: int, labelled: Any = None) -> list[int]:
        """The rows that are most worth labelling, the best first. `labelled` are the texts that have labels."""
        return few_labels.select_to_label(self, texts, count, labelled)

    def find_label_errors(self, texts: Any, labels: Any) -> list[tuple[int, str, float]]:
        """(row, likelier label, probability of the given one), the most doubtful first. Call it before `fit`."""
        return few_labels.find_label_errors(self, texts, labels)

    @property
    def positive(self) -> int | None:
        """The id of the positive class, if there are two. It is the second unless `positive_label` names one."""
        if self.labels.kind != CLASSES or self.num_labels != 2:
            return None
        return int(self.positive_label is None or self.labels.find(str(self.positive_label)) != 0)

    @property
    def multi_label(self) -> bool:
        return self.labels.kind == MULTI_LABEL

    @property
    def is_regression(self) -> bool:
        return self.labels.kind == REGRESSION

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        return self.logits(self.pooled(inputs, training), training)

    def pooled(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        """What the head reads."""
        pooled = self.encoder.pool(inputs, training)
        if pooled.shape.rank == 3:
            # The maximum keeps what one window found, however many others found nothing.
            is_window = inputs["input_mask"][..., :1] > 0
            pooled = tf.reduce_max(tf.where(is_window, pooled, pooled[:, :1]), 1)
        return tf.cast(pooled, tf.float32)

    def objectives(self) -> Objective:
        return Objective(self.labels)

    def _adapt_to(self, x: Any, y: Any) -> None:
        super()._adapt_to(x, y)
        if not ids.has_ids(x):
            self.text_pairs = is_pair(x) and len(x) == 2
        if self.threshold is not None:
            logger.warning("The threshold does not hold after more training, so it is removed. Calibrate again.")
            self.threshold = None

    def finish(self, logits: tf.Tensor) -> Outputs:
        outputs = super().finish(logits)
        if self.threshold is None:
            return outputs
        is_sure = tf.reduce_max(outputs["probabilities"], -1) >= self.threshold
        return outputs | {"label": tf.where(is_sure, outputs["label"], "")}

    def start_head(self, plan: Plan, training: TrainingData) -> Plan:
        if self.positive is not None and self.positive_label is None and training.sample:
            rarer = self.label_names[1 - np.argmin(training.sample.labels.targets.sum(0)[::-1])]
            self.positive_label = marked_as_positive(self.label_names) or rarer
        if not plan.is_automatic or not training.sample:
            return plan
        self.warn_of_unmet_classes(training.sample)
        is_new_scorer = self.is_regression and self.has_new_head() and self.model_metrics.usual_labels
        if is_new_scorer and learn_the_cosine(self, training.sample):
            return dataclasses.replace(probe.start(self, plan, training.sample), head_start="the cosine, learned")
        return self.spare_absent_classes(probe.start(self, plan, training.sample), training.sample)

    def finish_head(self, training: TrainingData) -> None:
        if self.is_regression or not (self.plan.is_automatic and self.model_metrics.usual_labels and training.sample):
            return
        finish = probe.fold_in_thresholds if self.multi_label else probe.lift_absent_classes
        finish(self, training.sample)

    def loss_for(self, training: TrainingData) -> str | None:
        may_rerank = not self.has_new_head() and self.is_regression and self.text_pairs
        sample = training.sample if may_rerank else None
        return "binary_crossentropy" if sample and are_verdicts(sample.labels.targets) else None

    def score_names(self, examples: Examples) -> tuple[str, ...]:
        """The scores by which the best model may be chosen, the usual one first."""
        if self.is_regression and self.text_pairs and are_verdicts(examples.labels):
            return "auc", *_SCORE_NAMES[REGRESSION]
        if self.positive is not None:
            return "f1", "accuracy", "average_precision", "matthews", "loss"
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
            report = reports.for_classes(texts, self.label_names, true, verdicts, self.positive)
            if self.threshold is not None:
                report.scores.update(metrics.within_threshold(true, verdicts, self.threshold))
            return report
        if self.multi_label:
            return reports.for_multi_label(texts, self.label_names, true, joined(batches))
        return reports.for_scores(texts, true, joined(batches)[:, 0])

    def calibrate(
        self, texts: Any, labels: Any, batch_size: int | None = None, target_precision: float | None = None
    ) -> float:
        """Scales the head so that its probabilities are honest on examples that it was not trained on.

        No label changes. Returns the temperature that the logits were divided by. `target_precision` also sets the
        `threshold`, as low as it can be while that share of the answers is right.
        """
        if self.is_regression or (self.multi_label and target_precision is not None):
            raise InputError("A score has no probabilities to calibrate, and target_precision needs one class a text.")
        logits, targets = self._results(texts, batch_size)["logits"], self.labels.encode(labels)
        check_same_count(logits, targets)
        if len(targets) < (fewest := 1 if target_precision is None else calibration.fewest_rows_for(target_precision)):
            raise InputError(f"There are {len(targets) or 'no'} examples, and this needs at least {fewest}.")
        found = calibration.temperature_of(targets, logits, self.multi_label)
        self.head.set_weights([weight / found for weight in self.head.get_weights()])
        if target_precision is not None or self.threshold is not None:
            self.threshold = target_precision and calibration.threshold_for(target_precision, targets, logits / found)
        return found

    def classify(
        self, texts: Any, batch_size: int | None = None, top_k: int | None = None, with_probabilities: bool = False
    ) -> list[Any]:
        """Each text's label name, its list of names if `multi_label`, or its score. Below `threshold` it is None.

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
        found = [labels_at(row, each.argmax(keepdims=True))[0] for row, each in enumerate(logits)]
        for row in np.flatnonzero(probabilities.max(1) < (self.threshold or 0)):
            found[row] = (None, found[row][1]) if with_probabilities else None
        return found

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

    def _results(self, texts: Any, batch_size: int | None) -> dict[str, np.ndarray]:
        return dict(joined(self.predict_batches(texts, batch_size, finish=self.finish)))

    def _prompted(self, texts: Texts) -> Texts:
        """A first text that is tokens already has its prompt."""
        return (self.prompt + texts[0], *texts[1:]) if self.prompt and tf.is_tensor(texts[0]) else texts

    def read(self, texts: Texts) -> Inputs:
        """[batch, length], or with windows [batch, windows, length]."""
        if self.text_pairs and len(texts) == 1:
            raise InputError("This model reads pairs, but got single texts. Give a tuple: (first_texts, second_texts).")
        if self.max_windows == 1:
            return super().read(self._prompted(texts))
        return windowed.by_text(self, self._prompted(texts), self.max_windows)

    def is_truncated(self, texts: Texts) -> tf.Tensor:
        if self.max_windows == 1:
            return super().is_truncated(self._prompted(texts))
        return windowed.first_windows(self, self._prompted(texts), self.max_windows).truncated

    def beyond_ids(self) -> str | None:
        return f"max_windows={self.max_windows}" if self.max_windows > 1 else None

    def serving_signatures(self, options: ExportOptions) -> dict[str, Signature]:
        signatures = super().serving_signatures(options)
        if self.is_regression:
            signatures["rank"] = ranking_signature(self)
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
        if settings and set(settings["label_names"] or ()) != set(stored.settings.get("label_names") or ()):
            settings |= {"positive_label": None, "threshold": None}
        if settings and not stored.is_ours:
            published = {"text_pairs": reads_pairs(stored), **cls._published_length(stored)}
            settings = published | sentence_modules.read_cross_encoder(stored.source) | settings
        return settings and settings | {"multi_label": multi_label}
