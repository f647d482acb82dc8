"""Fine-tuning, predicting and scoring on SQuAD files."""

import dataclasses
import logging
from typing import Any, NamedTuple

import numpy as np

from keras_bert.datafiles import squad
from keras_bert.errors import InputError
from keras_bert.feeding.in_memory import Data
from keras_bert.models.question_answerer import BertQuestionAnswerer
from keras_bert.models.settings import Settings
from keras_bert.runs.output_names import BEST_ANSWERS, NULL_ODDS
from keras_bert.runs.workspace import Workspace
from keras_bert.scoring import answer_spans, answers, reports
from keras_bert.scoring.answer_spans import Candidates
from keras_bert.storage import files
from keras_bert.text.strings import to_python
from keras_bert.workflows.fine_tuning import FineTuning
from keras_bert.workflows.routine import Results, Routine

logger = logging.getLogger(__name__)


class SquadFile(NamedTuple):
    """The questions of one file, and for a training file those that have a usable answer, with its offsets."""

    name: str
    questions: list[squad.Question]
    answered: list[tuple[squad.Question, tuple[int, int]]]

    def by_id(self, column: object) -> dict[str, Any]:
        return dict(zip((question.id for question in self.questions), to_python(column), strict=True))


def run_squad(
    job: FineTuning,
    train_file: str | None = None,
    predict_file: str | None = None,
    version_2_with_negative: bool = False,
    null_score_diff_threshold: float | None = None,
    **settings: int | None,
) -> Results:
    """Trains and predicts, each if given a file. Returns the scores if `predict_file` has answers.

    `settings` are arguments of `BertQuestionAnswerer`, such as `doc_stride`.
    """

    def read(path: str, training: bool) -> SquadFile:
        questions = squad.read_squad(path)
        if not version_2_with_negative and any(question.answers == () for question in questions):
            raise InputError(f"{path} has unanswerable questions, as SQuAD 2.0 does. Pass --version_2_with_negative.")
        return SquadFile(path, questions, squad.training_spans(questions, path) if training else [])

    train = read(train_file, training=True) if train_file else None
    test = read(predict_file, training=False) if predict_file else None
    has_answers = test is not None and any(question.answers is not None for question in test.questions)
    if test and not has_answers:
        logger.info("The questions have no answers, so there are no scores.")
    routine = Answering(version_2_with_negative, null_score_diff_threshold, settings)
    return job.run(routine, train, test if has_answers else None, test)


@dataclasses.dataclass(frozen=True)
class Answering(Routine[BertQuestionAnswerer, SquadFile, Candidates]):
    task = BertQuestionAnswerer
    version_2_with_negative: bool
    null_threshold: float | None
    other_settings: Settings

    def settings(self, train: SquadFile | None) -> Settings:
        return self.other_settings

    def prepare(self, model: BertQuestionAnswerer, training: bool) -> None:
        """A stored threshold holds unless another is given, or training is on questions that all have answers."""
        if self.null_threshold is not None and (self.version_2_with_negative or model.null_threshold is not None):
            model.null_threshold = self.null_threshold
        if self.version_2_with_negative:
            model.null_threshold = model.null_threshold or 0.0
        elif training:
            model.null_threshold = None

    def check(self, model: BertQuestionAnswerer, examples: SquadFile) -> None:
        lengths = model.require_tokenizer()([each.question for each in examples.questions]).row_lengths()
        cut = int(np.sum(lengths > model.max_query_length))
        logger.info(
            "%s: %d of %d questions are truncated. Contexts are read whole, in windows.",
            examples.name,
            cut,
            len(lengths),
        )

    def rows(self, model: BertQuestionAnswerer, examples: SquadFile) -> Data:
        questions, offsets = zip(*examples.answered, strict=True)
        texts = [each.question for each in questions], [each.context for each in questions]
        return model.feeder().rows(Data(texts, list(offsets)))

    def predict(self, model: BertQuestionAnswerer, examples: SquadFile, batch_size: int | None) -> Candidates:
        questions = examples.questions
        return model.candidates([each.question for each in questions], [each.context for each in questions], batch_size)

    def score(self, model: BertQuestionAnswerer, examples: SquadFile, predictions: Candidates) -> Results:
        scored = [question for question in examples.questions if question.answers is not None]
        if unscored := len(examples.questions) - len(scored):
            logger.warning("%d questions have no answers given, and are not scored.", unscored)
        chosen = answer_spans.choose(predictions, model.null_threshold)
        scores = answers.score(scored, examples.by_id(chosen["answer"]))
        if model.null_threshold is not None:
            best_spans, null_odds = examples.by_id(predictions.text[:, 1]), examples.by_id(chosen["null_odds"])
            scores["best_threshold"], scores["best_f1"] = answers.best_threshold(scored, best_spans, null_odds)
        return scores

    def score_names(self, model: BertQuestionAnswerer) -> tuple[str, ...]:
        return ("f1", "exact_match") if model.null_threshold is None else ("f1", "exact_match", "best_f1")

    def report(self, model: BertQuestionAnswerer, examples: SquadFile, predictions: Candidates) -> reports.Report:
        chosen = answer_spans.choose(predictions, model.null_threshold)
        return reports.for_answers(examples.questions, to_python(chosen["answer"]), chosen["score"].numpy())

    def write(
        self, model: BertQuestionAnswerer, examples: SquadFile, predictions: Candidates, workspace: Workspace
    ) -> None:
        chosen = answer_spans.choose(predictions, model.null_threshold)
        columns = {
            "text": predictions.text,
            "probability": chosen["probabilities"],
            "start_logit": predictions.start_logit,
            "end_logit": predictions.end_logit,
        }
        ids = [question.id for question in examples.questions]
        n_best = dict(zip(ids, model.ranked(predictions, columns, by="probability"), strict=True))
        files.write_json(workspace.path("predictions.json"), examples.by_id(chosen["answer"]))
        files.write_json(workspace.path(BEST_ANSWERS), n_best)
        if model.null_threshold is not None:
            files.write_json(workspace.path(NULL_ODDS), examples.by_id(chosen["null_odds"]))
