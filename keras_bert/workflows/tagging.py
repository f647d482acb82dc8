"""Fine-tuning, scoring and predicting with a tagger."""

import dataclasses
import logging

import numpy as np

from keras_bert import files
from keras_bert.errors import InputError
from keras_bert.models.feeding.columns import Data
from keras_bert.models.pretrained import Settings
from keras_bert.models.tagger import BertTagger
from keras_bert.runs.workspace import Workspace
from keras_bert.tasks import entities
from keras_bert.tasks.conll import TaggedText, format_conll
from keras_bert.workflows.fine_tuning import FineTuning, Results, Routine

logger = logging.getLogger(__name__)

Tags = list[list[str]]


def run_tagger(
    job: FineTuning,
    train: TaggedText | None = None,
    dev: TaggedText | None = None,
    test: TaggedText | None = None,
    document_context: bool = False,
    doc_stride: int | None = None,
) -> Results:
    """Trains on `train`, scores `dev` and predicts `test`, each if given, and returns the scores.

    With `document_context` the windows slide over whole documents, so a word sees the sentences around it.
    """
    return job.run(Tagging(document_context, doc_stride), train, dev, test)


@dataclasses.dataclass(frozen=True)
class Tagging(Routine[BertTagger, TaggedText, Tags]):
    task = BertTagger
    document_context: bool = False
    doc_stride: int | None = None

    def require_labels(self, examples: TaggedText) -> None:
        examples.require_tags()

    def settings(self, train: TaggedText | None) -> Settings:
        return {"label_names": train and train.label_names, "doc_stride": self.doc_stride}

    def check(self, model: BertTagger, examples: TaggedText) -> None:
        if self.document_context and not any(examples.documents):
            raise InputError(
                f"--document_context needs -DOCSTART- lines between documents, and {examples.name} has none."
            )
        lengths = model.require_tokenizer()([" ".join(words) for words in examples.sentences]).row_lengths()
        long = int(np.sum(lengths > model.max_seq_length - 2))
        logger.info(
            "%s: 0 of %d sentences are truncated; %d need more than one window.", examples.name, len(lengths), long
        )

    def training_data(self, model: BertTagger, examples: TaggedText) -> Data:
        sentences, tags = examples.sentences, examples.require_tags()
        if self.document_context:
            return Data(examples.join_documents(sentences), examples.join_documents(tags))
        return Data(sentences, tags)

    def predict(self, model: BertTagger, examples: TaggedText, batch_size: int) -> Tags:
        if not self.document_context:
            return model.tag_words(examples.sentences, batch_size)
        return examples.split_documents(model.tag_words(examples.join_documents(examples.sentences), batch_size))

    def score(self, model: BertTagger, examples: TaggedText, predictions: Tags) -> Results:
        """A tag that the model lacks counts as missed, since a test set may have a type that training had not."""
        true = [[model.labels.spelling(tag) for tag in row] for row in examples.require_tags()]
        if unknown := sorted({tag for row in true for tag in row} - set(model.label_names)):
            logger.warning("%s has tags that the model cannot give: %s.", examples.name, ", ".join(unknown[:10]))
        return entities.score(true, predictions) | {"document_context": int(self.document_context)}

    def write(self, model: BertTagger, examples: TaggedText, predictions: Tags, workspace: Workspace) -> None:
        files.write_text(workspace.path("predictions.conll"), format_conll(examples, predictions))
