"""Training a small student to give a fine-tuned teacher's predictions (Hinton et al., 2015)."""

import dataclasses
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert.datafiles.conll import TaggedText
from keras_bert.datafiles.examples import Examples
from keras_bert.datafiles.label_cells import MULTI_LABEL, REGRESSION
from keras_bert.errors import InputError
from keras_bert.feeding import in_memory
from keras_bert.models.classifier import BertClassifier
from keras_bert.models.settings import Settings
from keras_bert.models.tagger import BertTagger
from keras_bert.runs.run import digest
from keras_bert.scoring.label_space import LabelSpace
from keras_bert.scoring.metrics import Scores
from keras_bert.training import truncation
from keras_bert.training.objectives import USUAL_LOSSES, LossFunction
from keras_bert.training.predictor import joined
from keras_bert.workflows import resizing
from keras_bert.workflows.fine_tuning import FineTuning

Model = BertClassifier | BertTagger
Teaching = Examples | TaggedText


@dataclasses.dataclass(frozen=True)
class Lesson:
    """A labelled example's target is `label_weight` of its label and the rest the teacher's softened prediction."""

    temperature: float = 2.0
    label_weight: float = 0.25


def distill(
    job: FineTuning,
    teacher: Model,
    data: Sequence[Teaching],
    dev: Teaching | None,
    student_layers: Sequence[int],
    lesson: Lesson,
) -> Scores:
    """Trains a student on `data`, labelled or not, and compares the two on `dev`.

    The student is `job.spec`, or else the teacher's `student_layers`.
    """
    if bool(student_layers) == bool(job.spec.init_checkpoint or job.spec.model_size or job.spec.bert_config_file):
        raise InputError("Name the student with either --init_checkpoint or --student_layers.")
    if dev and (dev.labels if isinstance(dev, Examples) else dev.tags) is None:
        raise InputError(f"{dev.name} has no labels, so it cannot be scored.")
    settings = teacher.settings() | _pair_setting(teacher, data)
    settings.pop("threshold", None)  # It holds only for the model that it was set on.
    if isinstance(teacher, BertClassifier) and teacher.positive is not None:  # Both F1s must be about one class.
        settings["positive_label"] = teacher.label_names[teacher.positive]
    if job.max_seq_length:
        settings["max_seq_length"] = job.max_seq_length
    with job.workspace.locked():
        student = _student(job, teacher, student_layers, settings)
        student.warns_of_truncation = teacher.warns_of_truncation = False  # It is counted by file.
        x, y, _ = _taught(teacher, student, data, lesson, job.predict_batch_size)
        labels = [str(each.labels if isinstance(each, Examples) else each.tags).encode() for each in data]
        origin = {
            "teacher": digest(weight.numpy() for weight in teacher.weights),
            "labels": digest(labels),
            "student_layers": list(student_layers),
            **dataclasses.asdict(lesson),
        }
        job.fit(student, x, y, loss=_loss(teacher.labels, lesson), **origin)

    results: Scores = {"teacher_parameters": teacher.count_params(), "student_parameters": student.count_params()}
    if dev:
        for name, model in {"teacher": teacher, "student": student.copy(dtype=teacher.dtype_policy.name)}.items():
            results |= {f"{name}_{key}": value for key, value in _assess(model, dev, job.eval_batch_size).items()}
    job.workspace.write_results(results)
    return results


def _pair_setting(teacher: Model, data: Sequence[Teaching]) -> Settings:
    """A student reads pairs if its files have them."""
    tables = [each for each in data if isinstance(each, Examples)]
    if not isinstance(teacher, BertClassifier):
        return {}
    if len({len(table.texts) for table in tables}) > 1:
        raise InputError("Some of the files hold pairs and some single texts.")
    if teacher.text_pairs and len(tables[0].texts) == 1:
        raise InputError(f"The teacher reads pairs, but {tables[0].name} has single texts. See --text_b_column.")
    return {"text_pairs": len(tables[0].texts) == 2}


def _student(job: FineTuning, teacher: Model, layers: Sequence[int], settings: Settings) -> Model:
    spec = job.workspace.starting_point(job.spec, training=True)
    if layers and spec.init_checkpoint is None:
        with job.workspace.scope(training=True) as policy:
            return resizing.with_blocks(teacher, layers).copy(dtype=policy, **settings)
    vocabulary = spec.vocabulary() or teacher.require_tokenizer().vocabulary
    return job.workspace.build(spec, type(teacher), training=True, vocabulary=vocabulary, **settings)


def _taught(
    teacher: Model, student: Model, data: Sequence[Teaching], lesson: Lesson, batch_size: int | None
) -> in_memory.Data:
    """Targets are for examples or words, never tokens, so the two models need not share a vocabulary."""
    targets = []
    if isinstance(teacher, BertTagger):
        texts = [each for each in data if isinstance(each, TaggedText)]
        for text in texts:
            logits = teacher.word_logits(text.sentences, batch_size)
            tags = teacher.encoding().label_rows(text.tags).values if text.tags else None
            targets.append(logits.with_values(_targets(teacher.labels, logits.values, tags, lesson)))
        return in_memory.Data([words for text in texts for words in text.sentences], tf.concat(targets, 0))

    tables = [each for each in data if isinstance(each, Examples)]
    for table in tables:
        truncation.report_file(student, table.texts, table.name)
        logits = joined(teacher.predict_batches(table.texts, batch_size))
        targets.append(_targets(teacher.labels, logits, table.labels and teacher.labels_of(table), lesson))
    segments = zip(*(table.texts for table in tables), strict=True)
    return in_memory.Data(
        tuple([text for part in parts for text in part] for parts in segments), np.concatenate(targets)
    )


def _targets(space: LabelSpace, logits: tf.Tensor, labels: tf.Tensor | None, lesson: Lesson) -> tf.Tensor:
    softened = space.decode(logits / lesson.temperature)
    soft = logits[:, 0] if space.kind == REGRESSION else softened["probabilities"]
    if labels is None:
        return soft
    hard = labels if space.kind in (REGRESSION, MULTI_LABEL) else tf.one_hot(labels, space.size)
    return (1 - lesson.label_weight) * soft + lesson.label_weight * hard


def _loss(space: LabelSpace, lesson: Lesson) -> LossFunction:
    """The model's own loss on softened logits. The square keeps the gradients' size whatever the temperature."""
    scale = 1.0 if space.kind == REGRESSION else lesson.temperature
    return lambda targets, logits: scale**2 * USUAL_LOSSES[space.kind](targets, logits / scale)


def _assess(model: Model, dev: Any, batch_size: int | None) -> Scores:
    scores, started = model.score(dev, batch_size).scores, time.perf_counter()
    model.score(dev, batch_size)  # Timed the second time, when the graph is already built.
    count = len(dev.sentences if isinstance(dev, TaggedText) else dev.texts[0])
    return scores | {"examples_per_second": count / (time.perf_counter() - started)}
