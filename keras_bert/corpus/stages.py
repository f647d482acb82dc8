"""The three stages of data prep, as functions of one piece of work each, for any runner to call.

1. `tokenize` a chunk of text.
2. `sample` a chunk's examples, as shuffled blocks of finished records.
3. `assemble` a shard from blocks drawn from the whole corpus, shuffling a few at a time.

Each leaves its result in the work folder under a name that appears only when it is whole, and skips work that is done.
A cluster may give one piece to two workers, so those names are shared.
"""

import collections
import dataclasses
import functools
import json
import os
import random
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_bert.config.bert_config import MIN_SEQ_LENGTH
from keras_bert.corpus import records
from keras_bert.corpus.chunks import Chunk, Group, TokenizedText, read_chunks
from keras_bert.corpus.manifest import HELD_OUT, TRAIN
from keras_bert.corpus.masking import Masker, MaskingRule
from keras_bert.corpus.pairs import PairSampler
from keras_bert.datafiles.corpus import Corpus
from keras_bert.errors import InputError
from keras_bert.storage import files
from keras_bert.text.packing import Segment, pack
from keras_bert.text.tokenizer import BertTokenizer
from keras_bert.text.vocabulary import Vocabulary

BLOCK_RECORDS = 256
BLOCKS_AT_ONCE = 128
_TOKENS_AT_ONCE = 1 << 18


@dataclasses.dataclass(frozen=True)
class RecordOptions:
    """What decides the records, beside the text and the vocabulary. The defaults are the original's."""

    max_seq_length: int = 128
    max_predictions_per_seq: int = 20
    dupe_factor: int = 10
    short_seq_prob: float = 0.1
    random_seed: int = 12345
    masking: MaskingRule = dataclasses.field(default_factory=MaskingRule)
    next_sentence: bool = True
    gzip_compress: bool = False
    use_v2_feature_names: bool = False

    def __post_init__(self) -> None:
        for name, low, high in (
            ("max_seq_length", MIN_SEQ_LENGTH + 2, 1 << 16),  # Room for a second segment and its [SEP].
            ("max_predictions_per_seq", 1, 1 << 16),
            ("dupe_factor", 1, 10_000),
            ("short_seq_prob", 0, 1),
        ):
            if not low <= getattr(self, name) <= high:
                raise InputError(f"{name} must be from {low} to {high}, but is {getattr(self, name)}.")


class SampleTask(NamedTuple):
    chunk: str
    split: str
    pool: list[str]  # Other chunks, for random second segments.
    held_out_below: int  # Documents whose `lot` is lower are held out.


class Block(NamedTuple):
    """Records `first` to `last` of a block, which is `count` lengths and then that many records."""

    file: str
    offset: int
    size: int
    count: int  # type: ignore[assignment]
    first: int
    last: int


class ShardTask(NamedTuple):
    name: str
    blocks: list[Block]


@dataclasses.dataclass(frozen=True)
class Job:
    """All that a worker needs to know."""

    corpus: Corpus
    vocabulary: Vocabulary
    options: RecordOptions
    work_dir: str

    def path(self, *names: str) -> str:
        return os.path.join(self.work_dir, *names)

    def lots(self, documents: np.ndarray) -> np.ndarray:
        """A fixed random number below 2³² for each document."""
        mixed = documents.astype(np.uint64) + np.uint64(zlib.crc32(str(self.options.random_seed).encode()))
        for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(multiplier)
        return (mixed >> np.uint64(32)).astype(np.int64)

    def read(self, group: Group) -> Iterator[Chunk]:
        return read_chunks(self.corpus, group)

    def tokenize(self, chunk: Chunk) -> None:
        report = self.path("tokenized", chunk.name + ".json")
        if files.gfile.exists(report):
            return
        text = TokenizedText.of(chunk, _tokenizer(self.vocabulary))
        text.save(self.path("tokens", chunk.name))
        lots = np.unique(self.lots(text.documents)).tolist()
        counts = {
            "documents": len(text.documents),
            "one_sentence_documents": int(np.sum(np.diff(text.passage_splits) == 1)),
            "sentences": len(text.sentence_splits) - 1,
            "text_tokens": len(text.ids),
            "unknown_tokens": int(np.sum(text.ids == self.vocabulary.unk_id)),
        }
        ends = text.documents[[0, -1]].tolist() if lots else []
        found = {"counts": counts, "end_documents": ends, "extreme_lots": lots[:2] + lots[-2:]}
        files.write_text(report, json.dumps(found), is_shared=True)

    def sample(self, task: SampleTask) -> None:
        name, options = f"{task.split}-{task.chunk}", self.options
        report = self.path("sampled", name + ".json")
        if files.gfile.exists(report):
            return
        texts = [TokenizedText.load(self.path("tokens", chunk)) for chunk in (task.chunk, *task.pool)]
        text = TokenizedText.join(texts)
        in_split = np.flatnonzero((self.lots(text.documents) < task.held_out_below) == (task.split == HELD_OUT))
        own = in_split[in_split < len(texts[0].documents)].tolist()
        reserved = self.vocabulary.special_tokens.positions(2 if options.next_sentence else 1)
        sampler = PairSampler(text, in_split.tolist(), options.max_seq_length - reserved, options.short_seq_prob)
        featurize, ids = _featurizer(self.vocabulary, options), tf.constant(text.ids)

        counts: collections.Counter[str] = collections.Counter()
        blocks, step = [], max(_TOKENS_AT_ONCE // options.max_seq_length, 1)
        with files.atomic_open(self.path("blocks", name), "wb", is_shared=True) as file:
            for dupe in range(options.dupe_factor if task.split == TRAIN else 1):
                pairs = sampler.sample(own, options.next_sentence, f"{options.random_seed} {name} {dupe}")
                for start in range(0, len(pairs), step):
                    seed = np.random.SeedSequence([options.random_seed % 2**32, zlib.crc32(name.encode()), dupe, start])
                    made = featurize(
                        ids, pairs[start : start + step].astype(np.int32), seed.generate_state(2).view(np.int32)
                    )
                    features = {key: value.numpy() for key, value in made.items()}
                    counts.update(_tally(features, self.vocabulary.mask_id))
                    for count, data in _blocks(features, options):
                        file.write(data)
                        blocks.append((len(data), count))
        files.write_text(report, json.dumps({"counts": counts, "blocks": blocks}), is_shared=True)

    def assemble(self, task: ShardTask) -> None:
        path = self.path("shards", task.name)
        if files.gfile.exists(path):
            return
        rng = random.Random(f"{self.options.random_seed} {task.name}")
        options = tf.io.TFRecordOptions("GZIP", compression_level=3) if self.options.gzip_compress else None
        with files.staged(path, is_shared=True) as temporary, tf.io.TFRecordWriter(temporary, options) as writer:
            for start in range(0, len(task.blocks), BLOCKS_AT_ONCE):
                blocks = task.blocks[start : start + BLOCKS_AT_ONCE]
                mixed = [record for block in blocks for record in self.records(block)]
                rng.shuffle(mixed)
                for record in mixed:
                    writer.write(record)

    def records(self, block: Block) -> list[bytes]:
        with files.gfile.GFile(self.path("blocks", block.file), "rb") as file:
            file.seek(block.offset)
            data = file.read(block.size)
        lengths = np.frombuffer(data, "<u4", block.count)
        return list(records.split(data[4 * block.count :], lengths))[block.first : block.last]


@functools.lru_cache(1)
def _tokenizer(vocabulary: Vocabulary) -> BertTokenizer:
    return BertTokenizer(vocabulary)


@functools.lru_cache(1)
def _featurizer(vocabulary: Vocabulary, options: RecordOptions) -> Callable[..., Any]:
    masker = Masker(vocabulary, options.masking, options.max_predictions_per_seq)

    def featurize(ids: tf.Tensor, pairs: tf.Tensor, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        segments = [Segment(ids, pairs[:, start], pairs[:, start + 1]) for start in (0, 2)]
        inputs = pack(segments, vocabulary, options.max_seq_length)
        return masker(inputs["input_word_ids"], inputs["input_mask"], seed) | {
            "input_mask": inputs["input_mask"],
            "segment_ids": inputs["input_type_ids"],
            "next_sentence_labels": pairs[:, 4:],
        }

    signature = [tf.TensorSpec(shape, tf.int32) for shape in ([None], [None, 5], [2])]
    return tf.function(featurize, input_signature=signature, autograph=False)


def _blocks(features: dict[str, np.ndarray], options: RecordOptions) -> Iterator[tuple[int, bytes]]:
    names = records.V2_NAMES if options.use_v2_feature_names else {}
    data, lengths = records.serialize({names.get(name, name): values for name, values in features.items()})
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    for first in range(0, len(lengths), BLOCK_RECORDS):
        last = min(first + BLOCK_RECORDS, len(lengths))
        yield last - first, lengths[first:last].astype("<u4").tobytes() + data[offsets[first] : offsets[last]].tobytes()


def _tally(features: dict[str, np.ndarray], mask_id: int) -> dict[str, int]:
    predicted = features["masked_lm_weights"] > 0
    shown = np.take_along_axis(features["input_ids"], features["masked_lm_positions"], 1)
    return {
        "records": len(shown),
        "record_tokens": int(features["input_mask"].sum()),
        "predicted": int(predicted.sum()),
        "masked": int(np.sum(predicted & (shown == mask_id))),
        "unchanged": int(np.sum(predicted & (shown == features["masked_lm_ids"]))),
        "random_next": int(features["next_sentence_labels"].sum()),
    }
