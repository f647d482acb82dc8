"""Fine-tuning, scoring and predicting with a classifier."""

import dataclasses
import functools
import itertools
import json
import logging
from collections.abc import Mapping

import numpy as np

from keras_bert.checkpoints.writing import refuse_existing_model
from keras_bert.datafiles.examples import Examples, TextColumns
from keras_bert.datafiles.label_cells import CLASSES, MULTI_LABEL, REGRESSION, NamesById
from keras_bert.datafiles.tables.table import Cell
from keras_bert.datafiles.unlabelled import Unlabelled
from keras_bert.errors import InputError
from keras_bert.feeding import hold_out
from keras_bert.models import few_labels
from keras_bert.models.classifier import BertClassifier
from keras_bert.models.cross_encoders import are_verdicts
from keras_bert.models.settings import Settings
from keras_bert.runs import model_card, record
from keras_bert.runs.output_names import LABELS, PROBABILITIES
from keras_bert.runs.run import digest
from keras_bert.scoring import calibration, reports
from keras_bert.scoring.label_space import LabelSpace
from keras_bert.scoring.metrics import Scores
from keras_bert.storage import files
from keras_bert.text.strings import to_python
from keras_bert.training import truncation
from keras_bert.training.predictor import joined
from keras_bert.training.recipe import AUTO
from keras_bert.workflows import classifier_report, labelling
from keras_bert.workflows.fine_tuning import FineTuning
from keras_bert.workflows.predictions import Predicted, probability_lines, write_from_logits

logger = logging.getLogger(__name__)

_LEAST_TO_HOLD_OUT, _MOST_HELD_OUT = 100, 2000
_NEW_COLUMNS: dict[str, dict[str, Cell]] = {
    CLASSES: {"predicted_label": "", "probability": 1.0},
    MULTI_LABEL: {"predicted_labels": [""], "probabilities": [1.0]},
    REGRESSION: {"predicted_score": 1.0},
}


@dataclasses.dataclass(frozen=True)
class ClassifierOptions:
    """The flags of the same names, and what follows from them."""

    max_windows: int | None = None
    calibrate: bool = False
    target_precision: float | None = None
    positive_label: str | None = None
    baseline: str | None = None
    label_names: Mapping[str, str] | None = None  # With descriptions.
    labelled: Examples | None = None  # All such rows of the training file, even if none is trained on.
    unlabelled: Examples | None = None  # Its other rows, if they are to be learned from.
    select_to_label: int | None = None
    to_select_from: Examples | None = None

    @property
    def calibrates(self) -> bool:
        return self.calibrate or self.target_precision is not None


def run_classifier(
    job: FineTuning,
    train: Examples | None = None,
    dev: Examples | None = None,
    test: Examples | Unlabelled[TextColumns] | None = None,
    options: ClassifierOptions = ClassifierOptions(),
) -> Scores:
    """Trains on `train`, scores `dev` and predicts `test`, each if given, and returns the scores."""
    for examples in filter(None, (train, dev)):
        examples.require_labels()
    if options.calibrates and train is None:
        raise InputError(
            "--calibrate and --target_precision need --do_train. For a trained model, call its calibrate()."
        )
    with job.opened(train or options.unlabelled, dev, test):
        model = _load(job, train, options)
        if options.calibrates and model.is_regression:
            raise InputError("--calibrate and --target_precision need classes, and this model gives a score.")
        for examples in filter(None, (train, dev)):
            model.labels_of(examples)  # So that an unknown label is found before any training.
        for given in filter(None, (train, dev, test)):
            _check_texts(model, given)
        baseline = classifier_report.load_baseline(job, options.baseline, model) if options.baseline else None
        if train:
            _train(job, model, train, dev, options)
        elif options.unlabelled:
            _save_from_names(job, model, options)
        results = classifier_report.evaluate(job, model, dev, train, baseline) if dev else {}
        if options.select_to_label and options.to_select_from:
            labelling.select_to_label(job, model, options.to_select_from, options.labelled, options.select_to_label)
        if isinstance(test, Unlabelled):
            write_from_logits(job, model, test, functools.partial(_predicted, model), _NEW_COLUMNS[model.labels.kind])
        elif test:  # A GLUE task's, which gets only the original's files.
            predicted = _predicted(model, joined(model.predict_batches(test.texts, job.predict_batch_size)))
            job.workspace.keep_private()
            for name, lines in predicted.lines.items() if job.workspace.is_chief else ():
                files.write_text(job.workspace.path(name), "".join(lines))
        return results


def _load(job: FineTuning, train: Examples | None, options: ClassifierOptions) -> BertClassifier:
    is_training, names = bool(train or options.unlabelled), options.label_names
    settings = _head_settings(job, train, bool(names)) if train else {}
    if names:
        settings["label_names"] = list(names)
    positive = options.positive_label or (job.workspace.recorded("positive_label", str) if is_training else None)
    model = job.load(BertClassifier, is_training, max_windows=options.max_windows, positive_label=positive, **settings)
    model.label_descriptions = dict(names or {})
    return model


def _start_from_names(
    job: FineTuning, model: BertClassifier, train: Examples | None, options: ClassifierOptions
) -> None:
    assert options.unlabelled
    if not job.spec.init_checkpoint:
        raise InputError("--label_names on rows without labels needs an --init_checkpoint of sentence-transformers.")
    parts = list(filter(None, (train, options.unlabelled)))
    texts = tuple(list(itertools.chain(*columns)) for columns in zip(*(part.texts for part in parts), strict=True))
    labels = [label for part in parts for label in part.labels or [None] * len(part.texts[0])]
    few_labels.start_from_names(model, job.spec.stored, texts, labels)


def _save_from_names(job: FineTuning, model: BertClassifier, options: ClassifierOptions) -> None:
    """With no label to train on, there is no run."""
    refuse_existing_model(job.workspace.output_dir, "Choose another --output_dir, or leave --do_train out.", None)
    _start_from_names(job, model, None, options)
    if job.workspace.is_chief:
        model.save_pretrained(job.workspace.output_dir)
    model_card.write(job.workspace, model, {})
    logger.info("Saved the model in %s.", job.workspace.output_dir)


def _train(
    job: FineTuning, model: BertClassifier, train: Examples, dev: Examples | None, options: ClassifierOptions
) -> None:
    def calibrate() -> None:
        temperature = model.calibrate(unseen.texts, model.labels_of(unseen), None, options.target_precision)
        logger.info("Calibrated on %d held-out rows: temperature %.2f.", len(unseen.texts[0]), temperature)

    rows = _rows_to_calibrate_on(job, train, options.target_precision) if options.calibrates else []
    if rows:
        is_held = np.isin(range(len(train.texts[0])), rows)
        train, unseen = train.only(~is_held), train.only(is_held)
    if options.unlabelled and model.has_new_head() and not job.workspace.global_step:
        _start_from_names(job, model, train, options)
    labels = model.labels_of(train) if isinstance(train.label_names, NamesById) else train.labels
    identity: Settings = {"held_out_rows": rows, "target_precision": options.target_precision}
    if options.unlabelled:
        identity["unlabelled"] = digest([repr((options.label_names, options.unlabelled.texts)).encode()])
    job.fit(model, train.texts, labels, dev, last_change=calibrate if rows else None, **identity)


def _rows_to_calibrate_on(job: FineTuning, train: Examples, precision: float | None) -> list[int]:
    """A run keeps those that it began with."""
    count, flag = len(train.texts[0]), "--calibrate" if precision is None else f"--target_precision={precision}"
    if precision is not None and train.task_type != CLASSES:
        raise InputError(f"{flag} needs one class for each text.")
    # A threshold wants room for a few mistakes, but most rows must still be trained on.
    fewest = 0 if precision is None else calibration.fewest_rows_for(precision)
    if count < (needed := max(_LEAST_TO_HOLD_OUT, 4 * fewest)):
        raise InputError(f"{flag} needs {needed} training rows with labels, but {train.name} has {count}.")
    began_with = record.held_out_rows(job.workspace.record, count)
    return began_with or np.flatnonzero(held_out(train, flag, min(5 * fewest, count // 3))).tolist()


def held_out(examples: Examples, flag: str, at_least: int = 0) -> np.ndarray:
    """Which rows to keep out of training: a tenth, up to a limit."""
    labels = examples.require_labels()
    classes: list[list[str]] = [
        [] if examples.task_type == REGRESSION else np.ravel(label).tolist() for label in labels
    ]
    count = max(min(len(labels) // 10, _MOST_HELD_OUT), at_least)
    if not (is_held := hold_out.held_out_rows(hold_out.copy_keys(examples.texts), classes, count)).any():
        raise InputError(f"{flag} can hold no row of {examples.name} out: there are too few texts of each class.")
    return is_held


def _predicted(model: BertClassifier, logits: np.ndarray) -> Predicted:
    if model.is_regression:
        scores = list(map(reports.rounded, logits[:, 0]))
        return Predicted({"predicted_score": scores}, {PROBABILITIES: probability_lines(logits)})
    finished = model.finish(logits)
    labels, probabilities = to_python(finished["label"]), finished["probabilities"].numpy()
    chosen: list[Cell]
    if model.multi_label:
        chosen = [
            list(map(reports.rounded, itertools.compress(*row))) for row in zip(probabilities, labels, strict=True)
        ]
        labels = [list(filter(None, row)) for row in labels]
    else:
        chosen = list(map(reports.rounded, probabilities.max(1)))
    lines = {
        PROBABILITIES: probability_lines(probabilities),
        LABELS: (json.dumps({"label": None if label == "" else label}, ensure_ascii=False) + "\n" for label in labels),
    }
    return Predicted(dict(zip(_NEW_COLUMNS[model.labels.kind], (labels, chosen), strict=True)), lines)


def _check_texts(model: BertClassifier, given: Examples | Unlabelled[TextColumns]) -> None:
    texts = given.texts if isinstance(given, Examples) else next(given.parts())
    if model.text_pairs and len(texts) == 1:
        raise InputError(f"The model reads pairs, but {given.name} has one text. Name the other with --text_b_column.")
    if isinstance(given, Examples):
        truncation.report_file(model, texts, given.name)


def _head_settings(job: FineTuning, train: Examples, has_names: bool) -> Settings:
    labels = train.require_labels()
    if has_names and train.task_type == REGRESSION:
        raise InputError(f"--label_names needs classes, but {train.name} has scores. See --task_type.")
    may_rerank = not has_names and job.plan.recipe == AUTO and job.spec.init_checkpoint and len(train.texts) == 2
    if may_rerank and train.task_type != MULTI_LABEL and are_verdicts(labels) and len(set(labels)) == 2:
        stored = job.spec.stored.renamed(BertClassifier.OTHER_TENSOR_NAMES)
        if BertClassifier.is_stored_in(stored) and BertClassifier.stored_labels(stored).size == 1:
            return {"text_pairs": True}  # A reranker keeps its one output.
    names = ("score",) if train.task_type == REGRESSION else tuple(train.label_names)
    if train.task_type == CLASSES and len(names) < 2 and not has_names:
        raise InputError(f"Every row of {train.name} has the label {names[0]!r}, so there is nothing to learn.")
    if train.task_type == CLASSES and len(names) > max(len(labels) / 2, 20) and not has_names:
        raise InputError(
            f"{train.name} has {len(names)} different labels in {len(labels)} rows. "
            "Check --label_column, or pass --task_type=regression if they are scores."
        )
    logger.info("The task is %s: %s.", train.task_type, LabelSpace(names))
    return {"labels_found": names, "multi_label": train.task_type == MULTI_LABEL, "text_pairs": len(train.texts) == 2}
