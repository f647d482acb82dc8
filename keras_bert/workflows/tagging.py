"""Fine-tuning, scoring and predicting with a tagger."""

import dataclasses
import itertools
import logging
from typing import Any, NamedTuple

import numpy as np

from keras_bert.datafiles import tag_schemes
from keras_bert.datafiles.conll import ConllFile, TaggedText
from keras_bert.datafiles.entity_spans import cut_words, tags_from_spans
from keras_bert.datafiles.span_files import SpannedText
from keras_bert.datafiles.unlabelled import Unlabelled
from keras_bert.errors import InputError
from keras_bert.feeding.in_memory import Data
from keras_bert.models.settings import Settings
from keras_bert.models.tagger import BertTagger
from keras_bert.runs.workspace import Workspace
from keras_bert.scoring import entities, reports
from keras_bert.scoring.label_space import LabelSpace
from keras_bert.text.words import PIECE, WORD
from keras_bert.workflows.fine_tuning import FineTuning
from keras_bert.workflows.predictions import Predicted, write_predictions
from keras_bert.workflows.routine import Results, Routine

logger = logging.getLogger(__name__)

Labelled = TaggedText | SpannedText
Predictions = list[list[tuple[str, float]]]  # Each word's tag and its probability.
_AN_ENTITY = {"text": "", "label": "", "score": 1.0, "start": 0, "end": 0}


class _Split(NamedTuple):
    """Texts with spans, as words with tags. `bounds` has each word's text, start and end, through all the texts."""

    origin: SpannedText
    words: TaggedText
    bounds: list[tuple[int, int, int]]


def run_tagger(
    job: FineTuning,
    train: Labelled | None,
    dev: Labelled | None,
    test: Unlabelled[Any] | None,
    document_context: bool,
    doc_stride: int | None,
) -> Results:
    """Trains on `train`, scores `dev` and predicts `test`, each if given, and returns the scores."""
    with job.workspace.locked(bool(train)):
        began_with = (job.workspace.recorded("unit", str) or WORD) if job.workspace.record else None
        return job.run(Tagging(document_context, doc_stride, began_with or PIECE), train, dev, test)


@dataclasses.dataclass(frozen=True)
class Tagging(Routine[BertTagger, Labelled, Predictions]):
    """With `document_context` the windows slide over whole documents, so a word sees the sentences around it."""

    task = BertTagger
    document_context: bool = False
    doc_stride: int | None = None
    span_unit: str = PIECE
    _splits: dict[int, _Split] = dataclasses.field(default_factory=dict, init=False)

    def require_labels(self, examples: Labelled) -> None:
        if isinstance(examples, TaggedText):
            examples.require_tags()

    def settings(self, train: Labelled | None) -> Settings:
        unit = self.span_unit if isinstance(train, SpannedText) else WORD
        return {"label_names": train and train.label_names, "doc_stride": self.doc_stride, "unit": train and unit}

    def words(self, model: BertTagger, examples: Labelled) -> TaggedText:
        return examples if isinstance(examples, TaggedText) else self._split(model, examples).words

    def _split(self, model: BertTagger, examples: SpannedText) -> _Split:
        """Words are those that `tag` finds, so a model meets them later as it did in training."""
        if id(examples) not in self._splits:
            bounds = model.word_bounds(examples.texts)
            places = [f"line {line}" for line in examples.lines]
            tags = tags_from_spans(examples.texts, bounds, examples.spans, examples.name, places)
            sentences = cut_words(examples.texts, bounds)
            words = TaggedText(examples.name, sentences, tags, list(range(1, len(tags) + 1)))
            flat = [(row, start, end) for row, each in enumerate(bounds) for start, end in each]
            self._splits[id(examples)] = _Split(examples, words, flat)
        return self._splits[id(examples)]

    def check(self, model: BertTagger, examples: Labelled) -> None:
        text = self.words(model, examples)
        if self.document_context and not any(text.documents):
            raise InputError(
                f"--document_context needs -DOCSTART- or `# newdoc` lines between documents, and {text.name} has none."
            )
        lengths = model.require_tokenizer()([" ".join(words) for words in text.sentences]).row_lengths()
        long = int(np.sum(lengths > model.max_seq_length - 2))
        logger.info("%s: 0 of %d sentences are truncated; %d need more than one window.", text.name, len(lengths), long)

    def rows(self, model: BertTagger, examples: Labelled) -> Data:
        text = self.words(model, examples)
        if isinstance(examples, SpannedText):
            return model.encoding().tagged_texts(examples.texts, text.require_tags())
        data = Data(text.sentences, text.require_tags())
        return model.feeder().rows(Data(*map(text.join_documents, data.given())) if self.document_context else data)

    def class_counts(self, model: BertTagger, examples: Labelled) -> np.ndarray:
        return np.bincount(model.labels.encode(list(itertools.chain(*self.words(model, examples).require_tags()))))

    def predict(self, model: BertTagger, examples: Labelled, batch_size: int | None) -> Predictions:
        if isinstance(examples, SpannedText):
            return model.tag_units(examples.texts, batch_size)
        if not self.document_context:
            return model.tag_words(examples.sentences, batch_size, with_probabilities=True)
        documents = examples.join_documents(examples.sentences)
        return examples.split_documents(model.tag_words(documents, batch_size, with_probabilities=True))

    def score(self, model: BertTagger, examples: Labelled, predictions: Predictions) -> Results:
        """A tag that the model lacks counts as missed, since a test set may have a type that training had not."""
        true, predicted = self._true_tags(model, examples), _tags(_respelled(model, predictions))
        if unknown := sorted(set(itertools.chain(*true)) - set(tag_schemes.prefix_form(model.label_names).values())):
            logger.warning("%s has tags that the model cannot give: %s.", examples.name, ", ".join(unknown[:10]))
        scores = entities.score(true, predicted)
        if isinstance(examples, SpannedText):
            scores |= entities.set_scores(*self._entities(model, examples, predicted))
        return scores | {"document_context": int(self.document_context)}

    def _true_tags(self, model: BertTagger, examples: Labelled) -> list[list[str]]:
        known = LabelSpace(dict.fromkeys(tag_schemes.prefix_form(model.label_names).values()))
        return [list(map(known.spelling, row)) for row in self.words(model, examples).require_tags()]

    def _entities(
        self, model: BertTagger, examples: Labelled, predicted: list[list[str]]
    ) -> tuple[reports.EntitySet, reports.EntitySet]:
        """The true ones and those found. Spans are compared by their characters, as the file has them."""
        true, found = entities.entity_sets(self._true_tags(model, examples), predicted)
        if isinstance(examples, TaggedText):
            return true, found
        bounds = self._split(model, examples).bounds
        wanted = {
            ((row, start, end), model.labels.spelling(f"B-{label}")[2:])
            for row, spans in enumerate(examples.spans)
            for start, end, label in spans
        }
        return wanted, {((*bounds[first][:2], bounds[last][2]), label) for (first, last), label in found}

    def score_names(self, model: BertTagger) -> tuple[str, ...]:
        return "f1", "precision", "recall", "accuracy"

    def report(self, model: BertTagger, examples: Labelled, predictions: Predictions) -> reports.Report:
        predictions = _respelled(model, predictions)
        sentences, true = self.words(model, examples).sentences, self._true_tags(model, examples)
        return reports.for_entities(sentences, true, predictions, self._entities(model, examples, _tags(predictions)))

    def check_table(self, model: BertTagger, table: Unlabelled[Any]) -> None:
        if isinstance(table.file, ConllFile):
            self.check(model, next(table.parts()))

    def predict_table(
        self, model: BertTagger, table: Unlabelled[Any], batch_size: int | None, workspace: Workspace
    ) -> None:
        def tag(text: TaggedText) -> Predicted:
            return Predicted({"tags": _tags(self.predict(model, text, batch_size))}, {})

        def predict(texts: list[str]) -> Predicted:
            found = model.tag(texts, batch_size)
            for entity in itertools.chain(*found):
                entity["score"] = reports.rounded(entity["score"])
            return Predicted({"predicted_entities": found}, {})

        if isinstance(table.file, ConllFile):
            write_predictions(table, tag, {"tags": [""]}, workspace)
        else:
            write_predictions(table, predict, {"predicted_entities": [_AN_ENTITY]}, workspace)


def _tags(predictions: Predictions) -> list[list[str]]:
    return [[tag for tag, _ in row] for row in predictions]


def _respelled(model: BertTagger, predictions: Predictions) -> Predictions:
    """As files are read, although a model's own tags may be PER-B and the like."""
    spelled = tag_schemes.prefix_form(model.label_names)
    return [[(spelled[tag], probability) for tag, probability in row] for row in predictions]
