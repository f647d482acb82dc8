"""The whole road in one call: text, vocabulary, shards, pre-training, export, and predictions from the export."""

import dataclasses
import itertools
import json
import logging
import pydoc_data.topics
import re
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from keras_bert import files
from keras_bert.corpus.dataset import Shards
from keras_bert.corpus.readers import Corpus
from keras_bert.corpus.sentences import split_sentences
from keras_bert.corpus.stages import RecordOptions
from keras_bert.errors import InputError, OutputExistsError
from keras_bert.models.pretrainer import BertPretrainer
from keras_bert.runs.loop import TrainingOptions
from keras_bert.runs.model_spec import ModelSpec
from keras_bert.runs.workspace import Workspace
from keras_bert.serving.export import export_saved_model, next_version
from keras_bert.text.strings import to_python
from keras_bert.text.vocabulary import Vocabulary
from keras_bert.workflows.data_prep import create_pretraining_data
from keras_bert.workflows.pretraining import PretrainingJob, pretrain
from keras_bert.workflows.vocabulary import build_vocab

logger = logging.getLogger(__name__)

_EVAL_BATCH_SIZE, _EVAL_BATCHES = 64, 16


@dataclasses.dataclass(frozen=True)
class QuickstartResult:
    """Masked-LM losses on held-out documents, and texts with a [MASK] with the export's guesses for it."""

    loss_before: float
    loss_after: float
    model_dir: str
    export_dir: str
    guesses: dict[str, list[str]]


def quickstart(
    workspace: Workspace,
    corpus: Corpus | None = None,
    spec: ModelSpec | None = None,
    num_train_steps: int = 500,
    max_seq_length: int = 64,
    vocab_size: int = 2000,
) -> QuickstartResult:
    """By default trains a tiny model from scratch on the Python language reference, which every Python has."""
    spec = spec or ModelSpec()
    corpus = corpus or _python_reference(workspace.path("python_reference.jsonl"))
    logger.info("[1/4] Vocabulary")
    if not (vocabulary := spec.vocabulary()):
        path, lower_case = workspace.path("vocab.txt"), spec.do_lower_case is not False
        if files.gfile.exists(path):
            logger.warning(
                "Using the vocabulary that is already in %s. To learn another, use a new --output_dir.", path
            )
        else:
            build_vocab(corpus, path, vocab_size, lower_case, spec.strip_accents)
        vocabulary = Vocabulary.load(path, lower_case, spec.strip_accents)

    logger.info("[2/4] Shards")
    train_file, eval_file = workspace.path("shards/train@2.tfrecord"), workspace.path("shards/held_out.tfrecord")
    options = RecordOptions(
        max_seq_length, round(0.15 * max_seq_length), dupe_factor=2, random_seed=workspace.random_seed
    )
    try:
        summary = create_pretraining_data(corpus, train_file, vocabulary, options, eval_file, 0.1)
    except OutputExistsError:
        raise InputError(
            f"{workspace.output_dir} holds a quickstart on other input. Choose another --output_dir."
        ) from None
    logger.info("%s", summary)

    logger.info("[3/4] Pre-training")
    if not (spec.init_checkpoint or spec.bert_config_file or spec.model_size):
        spec = dataclasses.replace(spec, model_size="tiny")
    training = dataclasses.replace(workspace, output_dir=workspace.path("model"))
    untrained = training.build(spec, BertPretrainer, training=True, vocabulary=vocabulary)
    held_out = Shards(eval_file).evaluation_batches(_EVAL_BATCH_SIZE).take(_EVAL_BATCHES)
    before = untrained.evaluate(held_out, verbose=0, return_dict=True)
    job = PretrainingJob(
        train_file,
        eval_file,
        do_eval=True,
        num_train_steps=num_train_steps,
        num_warmup_steps=num_train_steps // 10,
        eval_batch_size=_EVAL_BATCH_SIZE,
        max_eval_steps=_EVAL_BATCHES,
        dynamic_masking=True,
    )
    after = pretrain(job, spec, training, TrainingOptions(learning_rate=1e-4 if spec.init_checkpoint else 1e-3))

    logger.info("[4/4] Export")
    model = BertPretrainer.from_pretrained(training.output_dir)
    export_dir = export_saved_model(model, next_version(workspace.path("serving")))
    exported: Any = tf.saved_model.load(export_dir)
    mask = vocabulary.markers.mask
    texts = list(itertools.islice(_masked_sentences(corpus, mask), 3)) or [f"the {mask} ."]
    guesses = to_python(exported.signatures["fill_mask"](text=tf.constant(texts))["tokens"])
    firsts = {text: masks[0] for text, masks in zip(texts, guesses, strict=True) if masks}
    return QuickstartResult(before["masked_lm_loss"], after["masked_lm_loss"], training.output_dir, export_dir, firsts)


def _python_reference(path: str) -> Corpus:
    """Writes the prose of the standard library's help topics, a document for each, with no paragraph twice."""
    if not files.gfile.exists(path):
        seen: set[str] = set()
        documents = []
        for _, topic in sorted(pydoc_data.topics.topics.items()):
            paragraphs = [" ".join(block.split()) for block in topic.split("\n\n")]
            prose = [
                text for text in paragraphs if text.endswith((".", ":")) and ">>>" not in text and text not in seen
            ]
            seen.update(prose)
            documents.append(json.dumps({"text": "\n".join(prose)}) + "\n")
        files.write_text(path, "".join(documents))
    return Corpus(path)


def _masked_sentences(corpus: Corpus, mask: str) -> Iterator[str]:
    """Short sentences from the start of the corpus, with the middle word hidden."""
    for line in filter(None, itertools.islice(corpus.read(corpus.parts()[0]), 1000)):
        for sentence in split_sentences(line):
            words = sentence.split()
            if 6 <= len(words) <= 12 and re.fullmatch(r"[\w ,]+\.", sentence):
                yield " ".join([*words[: len(words) // 2], mask, *words[len(words) // 2 + 1 :]])
