"""Fine-tuning, scoring and predicting with a tagger."""

import itertools
import logging
from typing import Any

import numpy as np

from keras_bert.datafiles.conll import ConllFile, TaggedText
from keras_bert.datafiles.span_files import SpannedText
from keras_bert.datafiles.unlabelled import Unlabelled
from keras_bert.errors import InputError
from keras_bert.models.tagger import BertTagger, Tagged
from keras_bert.scoring import reports
from keras_bert.scoring.metrics import Scores
from keras_bert.text.words import WORD
from keras_bert.workflows.fine_tuning import FineTuning
from keras_bert.workflows.predictions import Predicted, write_predictions

logger = logging.getLogger(__name__)

_AN_ENTITY = {"text": "", "label": "", "score": 1.0, "start": 0, "end": 0}


def run_tagger(
    job: FineTuning,
    train: Tagged | None,
    dev: Tagged | None,
    test: Unlabelled[Any] | None,
    document_context: bool,
    doc_stride: int | None,
) -> Scores:
    """Trains on `train`, scores `dev` and predicts `test`, each if given, and returns the scores.

    With `document_context` the windows slide over whole documents, so a word sees the sentences around it.
    """

    def score() -> reports.Report:
        assert dev_words
        return model.score(dev_words, job.eval_batch_size, document_context)

    for examples in (train, dev):
        if isinstance(examples, TaggedText):
            examples.require_tags()
    with job.opened(train, dev, test):
        unit = job.workspace.recorded("unit", str) or (None if isinstance(train, SpannedText) else WORD)
        settings = {"labels_found": train.label_names, "unit": unit} if train else {}
        model = job.load(BertTagger, bool(train), doc_stride=doc_stride, **settings)
        if isinstance(train, SpannedText) and not unit:
            model.unit = model.unit_for_spans(train.texts, train.span_rows())
        first_to_predict = next(test.parts()) if test and isinstance(test.file, ConllFile) else None
        for examples in filter(None, (train, dev, first_to_predict)):
            _check(model, examples, document_context)
        dev_words = dev and model.words_of(dev)
        if isinstance(train, SpannedText):
            job.fit(model, train.texts, train.span_rows(), dev, score)
        elif train:
            columns = train.sentences, train.require_tags()
            x, y = map(train.join_documents, columns) if document_context else columns
            job.fit(model, x, y, dev, score)
        results: Scores = {}
        if dev:
            report = score()
            report.scores["document_context"] = int(document_context)
            results = job.write_report(model, report, dev.name)
        if test:
            _predict(job, model, test, document_context)
        return results


def _check(model: BertTagger, examples: Tagged, document_context: bool) -> None:
    if document_context and not (isinstance(examples, TaggedText) and any(examples.documents)):
        raise InputError(
            f"--document_context needs -DOCSTART- or `# newdoc` lines between documents, and {examples.name} has none."
        )
    texts = examples.texts if isinstance(examples, SpannedText) else list(map(" ".join, examples.sentences))
    long = int(np.sum(model.require_tokenizer()(texts).row_lengths() > model.max_seq_length - 2))
    logger.info("%s: 0 of %d sentences are truncated; %d need more than one window.", examples.name, len(texts), long)


def _predict(job: FineTuning, model: BertTagger, table: Unlabelled[Any], document_context: bool) -> None:
    def tags(text: TaggedText) -> Predicted:
        found = model.tag_file(text, job.predict_batch_size, document_context)
        return Predicted({"tags": [[tag for tag, _ in row] for row in found]}, {})

    def entities(texts: list[str]) -> Predicted:
        found = model.tag(texts, job.predict_batch_size)
        for entity in itertools.chain(*found):
            entity["score"] = reports.rounded(entity["score"])
        return Predicted({"predicted_entities": found}, {})

    if isinstance(table.file, ConllFile):
        write_predictions(table, tags, {"tags": [""]}, job.workspace)
    else:
        write_predictions(table, entities, {"predicted_entities": [_AN_ENTITY]}, job.workspace)
