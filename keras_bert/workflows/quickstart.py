"""The whole road in one call: text, vocabulary, shards, pre-training, export, and predictions from the export."""

import dataclasses
import itertools
import json
import logging
import math
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from keras_bert.corpus import python_text
from keras_bert.corpus.chunks import suits_next_sentence
from keras_bert.corpus.dataset import Shards, pretraining_dataset
from keras_bert.corpus.masking import unmask
from keras_bert.corpus.stages import RecordOptions
from keras_bert.datafiles.corpus import Corpus
from keras_bert.errors import InputError, OutputExistsError
from keras_bert.models.pretrainer import BertPretrainer
from keras_bert.runs.model_spec import ModelSpec
from keras_bert.runs.run import RunOptions
from keras_bert.runs.workspace import Workspace
from keras_bert.serving.check import load
from keras_bert.serving.export import export_saved_model, next_version
from keras_bert.storage import files
from keras_bert.text.strings import to_python
from keras_bert.text.tokenizer import BertTokenizer
from keras_bert.text.vocabulary import Vocabulary
from keras_bert.training.recipe import Plan, micro_batches
from keras_bert.workflows.data_prep import create_pretraining_data
from keras_bert.workflows.fast_recipe import FastRecipe
from keras_bert.workflows.pretraining import PretrainingJob, pretrain
from keras_bert.workflows.vocabulary import build_vocab

logger = logging.getLogger(__name__)

_EVAL_BATCH_SIZE, _EVAL_BATCHES = 64, 16
_SHORTEST, _LONGEST, _LINES_TO_MEASURE = 64, 512, 5000
_STEPS_FROM_SCRATCH, _PASSES = 500, 3
_STOCK_PHRASES = {  # Of the default text, with the word that it has.
    "an exception is {}.": "raised",
    "for {}, the following code is valid.": "example",
    "return the number {} items.": "of",
    "it can be {} to create a new class.": "used",
}


@dataclasses.dataclass(frozen=True)
class QuickstartResult:
    """Masked-LM scores on held-out documents, and texts with a [MASK] with the export's guesses for it.

    `commonest_accuracy` is that of always guessing the commonest token. `held_out` and `stock_phrases` have the true
    word of each text in `guesses`.
    """

    loss_before: float
    loss_after: float
    model_dir: str
    export_dir: str
    guesses: dict[str, list[str]]
    accuracy: float
    commonest_accuracy: float
    held_out: dict[str, str]
    stock_phrases: dict[str, str]
    mask: str


def quickstart(
    workspace: Workspace,
    corpus: Corpus | None,
    spec: ModelSpec,
    num_train_steps: int | None,
    max_seq_length: int | None,
    vocab_size: int,
) -> QuickstartResult:
    """By default trains a tiny model from scratch, by the fast recipe, on Python's own documentation.

    A published model is adapted at the length of the corpus's documents, for three passes over them.
    """
    phrases = {} if corpus else _STOCK_PHRASES
    corpus = corpus or _python_corpus(workspace.path("python_reference.jsonl"))
    workspace.keep_private("shards/")
    logger.info("[1/4] Vocabulary")
    vocabulary = spec.vocabulary() or _learned_vocabulary(workspace, corpus, spec, vocab_size)

    logger.info("[2/4] Shards")
    training = dataclasses.replace(workspace, output_dir=workspace.path("model"))
    max_seq_length = max_seq_length or training.recorded("max_seq_length", int)
    if not max_seq_length:
        limit = spec.config(vocabulary).max_position_embeddings if spec.init_checkpoint else _SHORTEST
        max_seq_length = min(_usual_length(corpus, vocabulary), limit, _LONGEST)
    train_file, eval_file = workspace.path("shards/train@2.tfrecord"), workspace.path("shards/held_out.tfrecord")
    shape = RecordOptions(
        max_seq_length,
        round(0.15 * max_seq_length),
        dupe_factor=2,
        random_seed=workspace.random_seed,
        next_sentence=suits_next_sentence(corpus),
    )
    try:
        summary = create_pretraining_data(corpus, [train_file], vocabulary, shape, [eval_file], 0.1)
    except OutputExistsError:
        raise InputError(
            f"{workspace.output_dir} holds a quickstart on other input. Choose another --output_dir."
        ) from None

    logger.info("%s", summary)
    passes = math.ceil(summary.counts["records"] / shape.dupe_factor * _PASSES / RunOptions.train_batch_size)
    num_train_steps = num_train_steps or training.recorded("num_train_steps", int)
    num_train_steps = num_train_steps or (passes if spec.init_checkpoint else _STEPS_FROM_SCRATCH)

    logger.info("[3/4] Pre-training for %d steps, at length %d", num_train_steps, max_seq_length)
    if not (spec.init_checkpoint or spec.bert_config_file or spec.model_size):
        spec = dataclasses.replace(spec, model_size="tiny")
    untrained = training.build(spec, BertPretrainer, training=True, vocabulary=vocabulary)
    held_out = Shards(eval_file).evaluation_batches(_EVAL_BATCH_SIZE).take(_EVAL_BATCHES)
    before = untrained.evaluate(held_out, verbose=0, return_dict=True)
    job = PretrainingJob(
        train_file,
        eval_file,
        do_eval=True,
        eval_batch_size=_EVAL_BATCH_SIZE,
        max_eval_steps=_EVAL_BATCHES,
        dynamic_masking=True,
    )
    plan = Plan(
        learning_rate=1e-4 if spec.init_checkpoint else 1e-3,
        num_train_steps=num_train_steps,
        num_warmup_steps=num_train_steps // 10,
        gradient_accumulation_steps=micro_batches(
            untrained, lambda: pretraining_dataset(train_file, RunOptions.train_batch_size)
        ),
    )
    if not spec.init_checkpoint and training.recorded("optimizer", str) != "adam":  # A run keeps its recipe.
        job, plan = FastRecipe.for_model(untrained.config, num_train_steps).apply(job, plan)
    after = pretrain(job, spec, training, plan, RunOptions())

    logger.info("[4/4] Export")
    model = BertPretrainer.from_pretrained(training.output_dir)
    export_dir = export_saved_model(model, next_version(workspace.path("serving")))
    stock = {text.format(vocabulary.special_tokens.mask): word for text, word in phrases.items()}
    unseen = dict(itertools.islice(_masked_sentences(held_out, model.require_tokenizer()), 4))
    return QuickstartResult(
        before["masked_lm_loss"],
        after["masked_lm_loss"],
        training.output_dir,
        export_dir,
        _guesses(export_dir, [*stock, *unseen]),
        after["masked_lm_accuracy"],
        _commonest_share(held_out),
        unseen,
        stock,
        vocabulary.special_tokens.mask,
    )


def _usual_length(corpus: Corpus, vocabulary: Vocabulary) -> int:
    """The median tokens of the first documents, rounded up."""
    lines = itertools.islice(itertools.chain.from_iterable(map(corpus.read, corpus.parts())), _LINES_TO_MEASURE)
    documents = [" ".join(filter(None, group)) for is_text, group in itertools.groupby(lines, bool) if is_text]
    lengths = BertTokenizer(vocabulary)(documents).row_lengths() if documents else [1]
    return math.ceil(max(np.median(lengths), 1) / _SHORTEST) * _SHORTEST


def _python_corpus(path: str) -> Corpus:
    if not files.gfile.exists(path):
        files.write_text(path, "".join(json.dumps({"text": text}) + "\n" for text in python_text.documents()))
    return Corpus(path)


def _learned_vocabulary(workspace: Workspace, corpus: Corpus, spec: ModelSpec, size: int) -> Vocabulary:
    path, lower_case = workspace.path("vocab.txt"), spec.do_lower_case is not False
    if files.gfile.exists(path):
        logger.warning("Using the vocabulary that is already in %s. To learn another, use a new --output_dir.", path)
    else:
        build_vocab(corpus, path, size, lower_case, spec.strip_accents, overwrite=False)
    return Vocabulary.load(path, lower_case, spec.strip_accents)


def _commonest_share(batches: tf.data.Dataset) -> float:
    targets = np.concatenate([batch["masked_lm_ids"][batch["masked_lm_weights"] > 0] for batch in batches])
    return float(np.bincount(targets).max() / len(targets))


def _masked_sentences(batches: tf.data.Dataset, tokenizer: BertTokenizer) -> Iterator[tuple[str, str]]:
    """Short sentences of the records with the middle word hidden, each with that word."""
    for batch in batches:
        ids = unmask(batch["input_ids"], *(batch[f"masked_lm_{name}"] for name in ("positions", "ids", "weights")))
        for text in to_python(tokenizer.detokenize(ids)):
            for sentence in text.split(".")[1:-1]:  # A record may begin and end within a sentence.
                words = sentence.split()
                if 6 <= len(words) <= 12 and all(word.isalpha() for word in words):
                    hidden, words[len(words) // 2] = words[len(words) // 2], tokenizer.vocabulary.special_tokens.mask
                    yield " ".join(words) + ".", hidden


def _guesses(export_dir: str, texts: list[str]) -> dict[str, list[str]]:
    exported = load(export_dir)
    tokens = to_python(exported.signatures["fill_mask"](text=tf.constant(texts, tf.string))["tokens"])
    return {text: masks[0] for text, masks in zip(texts, tokens, strict=True) if masks}
