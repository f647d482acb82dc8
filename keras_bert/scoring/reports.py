"""How well a model does: its scores, those of each class, what it confuses, and its most confident mistakes."""

import collections
import dataclasses
import itertools
import logging
import os
from collections.abc import Sequence, Set
from typing import Any

import numpy as np
from scipy import special

from keras_bert.datafiles import tag_schemes
from keras_bert.datafiles.conll import TaggedText
from keras_bert.datafiles.span_files import SpannedWords
from keras_bert.datafiles.squad import SquadFile
from keras_bert.datafiles.tables.delimited import write_rows
from keras_bert.scoring import answer_spans, answers, entities, metrics, plots
from keras_bert.scoring.label_space import LabelSpace
from keras_bert.scoring.metrics import Verdicts
from keras_bert.storage import files
from keras_bert.text.strings import to_python

logger = logging.getLogger(__name__)

MAX_MISTAKES = 100
_CONTEXT_WORDS = 8
CLASS_SCORES, MISTAKES, CONFUSION = "eval_classes.csv", "eval_mistakes.csv", "eval_confusion.png"
CHANGES = "eval_changes.csv"

ReportRow = dict[str, str | int | float]
TagPredictions = list[list[tuple[str, float]]]  # Each word's tag and its probability.


@dataclasses.dataclass(frozen=True)
class Report:
    """`confusion` counts each pair of a true and a predicted label.

    `constant` is the prediction, if it is the same throughout although the labels are not.
    """

    scores: dict[str, float]
    classes: list[ReportRow] = dataclasses.field(default_factory=list)
    mistakes: list[ReportRow] = dataclasses.field(default_factory=list)
    confusion: collections.Counter[tuple[str, str]] = dataclasses.field(default_factory=collections.Counter)
    constant: str | None = None
    answers: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))  # A classifier's, for each row.
    mistake_rows: Sequence[int] = ()
    changes: list[ReportRow] = dataclasses.field(default_factory=list)  # From a baseline's answers.

    def write(self, folder: str) -> None:
        """A file that this report has nothing for is removed, since it would tell of an earlier evaluation."""
        for name, rows in {CLASS_SCORES: self.classes, MISTAKES: self.mistakes, CHANGES: self.changes}.items():
            write_table(os.path.join(folder, name), rows)
        files.remove(path := os.path.join(folder, CONFUSION))
        if self.confusion and plots.available():
            plots.confusion_matrix(self.confusion, path)

    def warn_of_one_class(self, name: str) -> None:
        if self.constant is not None:
            logger.warning(
                "The model predicts %r throughout %s, so it has learned nothing of use. Try more epochs, another "
                "--learning_rate or, if that class is by far the commonest, --class_weight=balanced.",
                *(self.constant, name),
            )


def write_table(path: str, rows: list[ReportRow]) -> None:
    if not rows:
        files.remove(path)
        return
    with files.atomic_stream(path) as stream:
        write_rows(stream, [list(rows[0]), *(list(row.values()) for row in rows)])


def class_row(label: str, right: int, predicted: int, true: int) -> ReportRow:
    return {
        "label": label,
        "precision": round(right / max(predicted, 1), 4),
        "recall": round(right / max(true, 1), 4),
        "f1": round(2 * right / max(predicted + true, 1), 4),
        "support": true,
    }


def for_classes(
    texts: Sequence[Sequence[str]],
    names: Sequence[str],
    true: np.ndarray,
    verdicts: Verdicts,
    positive: int | None = None,
) -> Report:
    predicted, confidence, _ = verdicts
    counts = [np.bincount(ids, minlength=len(names)).tolist() for ids in (true[true == predicted], predicted, true)]
    rows = most_confident(true != predicted, confidence)
    mistakes = [
        texts_of(texts, row)
        | {"label": names[true[row]], "predicted_label": names[predicted[row]], "probability": rounded(confidence[row])}
        for row in rows
    ]
    confusion = collections.Counter((names[a], names[b]) for a, b in zip(true, predicted, strict=True))
    scores = metrics.class_scores(true, verdicts, len(names), positive)
    classes = list(map(class_row, names, *counts))
    return Report(scores, classes, mistakes, confusion, _constant(confusion.keys()), predicted, rows)


def for_multi_label(
    texts: Sequence[Sequence[str]], names: Sequence[str], true: np.ndarray, logits: np.ndarray
) -> Report:
    """A mistake is one label of one text."""
    scores, probabilities = metrics.multi_label_scores(true, logits), special.expit(logits)
    wanted, found = true > 0.5, probabilities > 0.5
    counts = [flags.sum(0).tolist() for flags in (wanted & found, found, wanted)]
    worst = most_confident((wanted != found).ravel(), np.abs(probabilities - 0.5).ravel())
    mistakes = [
        texts_of(texts, row)
        | {
            "label": names[column],
            "mistake": "missed" if wanted[row, column] else "added",
            "probability": rounded(probabilities[row, column]),
        }
        for row, column in (divmod(index, len(names)) for index in worst)
    ]
    sets = ([", ".join(itertools.compress(names, row)) or "no label" for row in flags] for flags in (wanted, found))
    classes, constant = list(map(class_row, names, *counts)), _constant(set(zip(*sets, strict=True)))
    rows = [index // len(names) for index in worst]
    return Report(scores, classes, mistakes, constant=constant, answers=found, mistake_rows=rows)


def for_scores(texts: Sequence[Sequence[str]], true: np.ndarray, predicted: np.ndarray) -> Report:
    """The mistakes are the largest errors. For labels of 0 and 1 they are the scores furthest on the wrong side."""
    errors = np.abs(true - predicted)
    if set(true) == {0, 1}:
        middle = (predicted[true == 0].mean() + predicted[true == 1].mean()) / 2
        errors = (predicted - middle) * (1 - 2 * true)
    rows = most_confident(errors > 0, errors)
    return Report(
        metrics.regression_scores(true, predicted),
        mistakes=[
            texts_of(texts, row) | {"score": rounded(true[row]), "predicted_score": rounded(predicted[row])}
            for row in rows
        ],
        answers=predicted,
        mistake_rows=rows,
    )


def for_choices(texts: Sequence[str], choices: Sequence[Sequence[str]], true: np.ndarray, logits: np.ndarray) -> Report:
    predicted, confidence, losses = Verdicts.of(true, logits)
    mistakes = [
        texts_of([texts], row)
        | {
            "choice": choices[row][true[row]],
            "predicted_choice": choices[row][predicted[row]],
            "probability": rounded(confidence[row]),
        }
        for row in most_confident(true != predicted, confidence)
    ]
    return Report({"accuracy": float(np.mean(predicted == true)), "loss": float(losses.mean())}, mistakes=mistakes)


def for_answers(examples: SquadFile, found: answer_spans.Candidates, null_threshold: float | None) -> Report:
    """A mistake is an answer that matches none of those that are given."""
    questions, chosen = examples.questions, answer_spans.choose(found, null_threshold)
    predicted, confidence = to_python(chosen["answer"]), chosen["score"].numpy()
    scored = [question for question in questions if question.answers is not None]
    if unscored := len(questions) - len(scored):
        logger.warning("%d questions have no answers given, and are not scored.", unscored)
    scores = answers.score(scored, examples.by_id(predicted))
    if null_threshold is not None:
        best_spans, null_odds = (examples.by_id(to_python(each)) for each in (found.text[:, 1], chosen["null_odds"]))
        scores["best_threshold"], scores["best_f1"] = answers.best_threshold(scored, best_spans, null_odds)
    wrong = [
        question.answers is not None and not answers.score([question], {question.id: answer})["exact_match"]
        for question, answer in zip(questions, predicted, strict=True)
    ]
    mistakes: list[ReportRow] = []
    for row in most_confident(np.array(wrong), confidence):
        question = questions[row]
        mistakes.append(
            {"id": question.id, "question": question.question}
            | {"answer": question.answers[0][0] if question.answers else "", "predicted_answer": predicted[row]}
            | {"probability": rounded(confidence[row])}
        )
    return Report(scores, mistakes=mistakes)


def for_entities(text: TaggedText, predicted: TagPredictions, labels: LabelSpace) -> Report:
    """The scores count whole entities. The mistakes and the confusion are of single words.

    A tag that the model lacks counts as missed, since a test set may have a type that training had not.
    """
    spelled = tag_schemes.prefix_form(labels.output_names)  # As files are read, though a model's own may be PER-B.
    known, sentences = LabelSpace(dict.fromkeys(spelled.values())), text.sentences
    true = [list(map(known.spelling, row)) for row in text.require_tags()]
    if unknown := sorted(set(itertools.chain(*true)) - set(known.output_names)):
        logger.warning("%s has tags that the model cannot give: %s.", text.name, ", ".join(unknown[:10]))
    tagged = [[spelled[tag] for tag, _ in row] for row in predicted]
    true_set: Set[Any]
    found_set: Set[Any]
    true_set, found_set = entities.entity_sets(true, tagged)
    if isinstance(text, SpannedWords):  # Spans are compared by their characters, as the file has them.
        bounds = [(row, *each) for row, words in enumerate(text.bounds) for each in words]
        found_set = {((*bounds[first][:2], bounds[last][2]), name) for (first, last), name in found_set}
        spans = ((row, span) for row, each in enumerate(text.origin.spans) for span in each)
        true_set = {((row, *span[:2]), labels.spelling(f"B-{span.label}")[2:]) for row, span in spans}

    places = [(row, index) for row, words in enumerate(sentences) for index in range(len(words))]
    wanted = [tag for tags in true for tag in tags]
    found = [tag for tags in tagged for tag in tags]
    scores = entities.set_scores(true_set, found_set) | {"accuracy": float(np.mean(np.array(wanted) == found))}
    sureness = np.array([probability for row in predicted for _, probability in row])
    mistakes: list[ReportRow] = []
    for word in most_confident(np.array(wanted) != np.array(found), sureness):
        row, index = places[word]
        around = " ".join(sentences[row][max(index - _CONTEXT_WORDS, 0) : index + _CONTEXT_WORDS + 1])
        mistakes.append(
            {"word": sentences[row][index], "context": around, "tag": wanted[word], "predicted_tag": found[word]}
            | {"probability": rounded(sureness[word])}
        )
    groups = true_set & found_set, found_set, true_set
    counts = [collections.Counter(name for _, name in group) for group in groups]
    classes = [class_row(name, *(each[name] for each in counts)) for name in sorted(counts[1] | counts[2])]
    confusion = collections.Counter(zip(wanted, found, strict=True))
    return Report(scores, classes, mistakes, confusion, _constant(confusion.keys()))


def _constant(pairs: Set[tuple[str, str]]) -> str | None:
    true, predicted = ({pair[side] for pair in pairs} for side in (0, 1))
    return predicted.pop() if len(predicted) == 1 < len(true) else None


def most_confident(wrong: np.ndarray, confidence: np.ndarray) -> list[int]:
    rows = np.flatnonzero(wrong)
    return list(rows[np.argsort(-confidence[rows], kind="stable")][:MAX_MISTAKES].tolist())


def rounded(value: float) -> float:
    return float(f"{value:.6g}")


def texts_of(texts: Sequence[Sequence[str]], row: int) -> ReportRow:
    return {name: column[row] for name, column in zip(("text", "text_b"), texts, strict=False)}
