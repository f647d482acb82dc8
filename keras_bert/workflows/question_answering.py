"""Fine-tuning, predicting and scoring on SQuAD files."""

import logging

import numpy as np

from keras_bert.datafiles import squad
from keras_bert.datafiles.squad import SquadFile
from keras_bert.errors import InputError
from keras_bert.models.question_answerer import BertQuestionAnswerer
from keras_bert.runs.output_names import BEST_ANSWERS, NULL_ODDS
from keras_bert.runs.workspace import Workspace
from keras_bert.scoring import answer_spans
from keras_bert.scoring.metrics import Scores
from keras_bert.storage import files
from keras_bert.text.strings import to_python
from keras_bert.workflows.fine_tuning import FineTuning

logger = logging.getLogger(__name__)


def run_squad(
    job: FineTuning,
    train_file: str | None = None,
    predict_file: str | None = None,
    version_2_with_negative: bool = False,
    null_score_diff_threshold: float | None = None,
    **settings: int | None,
) -> Scores:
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
    dev = test if test and any(question.answers is not None for question in test.questions) else None
    if test and not dev:
        logger.info("The questions have no answers, so there are no scores.")
    with job.opened(train, dev, test):
        model = job.load(BertQuestionAnswerer, bool(train), **settings)
        # A stored threshold holds unless another is given, or training is on questions that all have answers.
        if version_2_with_negative or (model.null_threshold is not None and not train):
            stored = model.null_threshold or 0.0
            model.null_threshold = stored if null_score_diff_threshold is None else null_score_diff_threshold
        else:
            model.null_threshold = None
        for examples in filter(None, (train, test)):
            lengths = model.require_tokenizer()([each.question for each in examples.questions]).row_lengths()
            counts = examples.name, int(np.sum(lengths > model.max_query_length)), len(lengths)
            logger.info("%s: %d of %d questions are truncated. Contexts are read whole, in windows.", *counts)
        if train:
            questions, offsets = zip(*train.answered, strict=True)
            job.fit(model, squad.texts_of(questions), list(offsets), dev)
        if not test:
            return {}
        found = model.candidates(*squad.texts_of(test.questions), job.predict_batch_size)
        results = job.write_report(model, model.score(dev, found=found), dev.name) if dev else {}
        if job.workspace.is_chief:
            _write(model, test, found, job.workspace)
        return results


def _write(model: BertQuestionAnswerer, test: SquadFile, found: answer_spans.Candidates, workspace: Workspace) -> None:
    chosen = answer_spans.choose(found, model.null_threshold)
    columns = {
        "text": found.text,
        "probability": chosen["probabilities"],
        "start_logit": found.start_logit,
        "end_logit": found.end_logit,
    }
    workspace.keep_private()
    files.write_json(workspace.path("predictions.json"), test.by_id(to_python(chosen["answer"])))
    files.write_json(workspace.path(BEST_ANSWERS), test.by_id(model.ranked(found, columns, by="probability")))
    if model.null_threshold is not None:
        files.write_json(workspace.path(NULL_ODDS), test.by_id(to_python(chosen["null_odds"])))
