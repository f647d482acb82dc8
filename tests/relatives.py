"""Small tokenizers of each kind, made by the `tokenizers` library, which is then the judge of their ids."""

import collections
import functools
import json
import math

import tokenizers
from tokenizers import models, normalizers, pre_tokenizers, processors, trainers

import keras_bert as kb
from keras_bert.text import saving
from tests import support

XLM_R = "FacebookAI/xlm-roberta-base"
ROBERTA = "distilbert/distilroberta-base"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MPNET, DEBERTA = "sentence-transformers/all-mpnet-base-v2", "cross-encoder/nli-deberta-v3-small"
MODERNBERT = "answerdotai/ModernBERT-base"
KINDS = ["wordpiece", "bpe", "unigram"]
CLASSES = {"wordpiece": "BertTokenizer", "bpe": "RobertaTokenizerFast", "unigram": "XLMRobertaTokenizer"}
FAMILIES = {
    "bert": "wordpiece",
    "distilbert": "wordpiece",
    "electra": "wordpiece",
    "roberta": "bpe",
    "xlm-roberta": "unigram",
    "modernbert": "bpe",
    "mpnet": "wordpiece",
    "deberta-v2": "unigram",
}
MODERN = ["modernbert", "mpnet", "deberta-v2"]
OPTIONS = {  # Short enough for tiny texts to pass them.
    "modernbert": {"local_attention": 4, "global_attn_every_n_layers": 2, "classifier_pooling": "mean"},
    "deberta-v2": {"position_buckets": 8, "max_relative_positions": 16},
}
SPECIAL_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
LINES = [*(line for doc in support.documents() for line in doc), *["Köln's 東京 aaaa ==== 12  \n"] * 20]


def oracle(kind):
    """A fresh copy, which a test may change."""
    return tokenizers.Tokenizer.from_str(_described(kind))


def described(kind):
    """The contents of its tokenizer.json."""
    return json.loads(_described(kind))


def write(folder, file, **settings):
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(file) if isinstance(file, dict) else file.to_str())
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def ours(folder, file, **settings):
    return kb.BertTokenizer.from_pretrained(write(folder, file, **settings))


@functools.cache
def tokenizer(kind):
    """Ours, with the same tables."""
    settings = json.dumps({"tokenizer_class": CLASSES[kind]})
    return kb.BertTokenizer(
        saving.from_files({"tokenizer.json": _described(kind), "tokenizer_config.json": settings}.get, kind)
    )


def config(family, **changes):
    """A tiny encoder of the family, for its usual kind of tokenizer."""
    own = {"roberta": {"type_vocab_size": 1}, "xlm-roberta": {"type_vocab_size": 1}, "electra": {"embedding_size": 8}}
    size = tokenizer(FAMILIES[family]).vocab_size
    return support.config(
        family=family, **{"vocab_size": size, "options": OPTIONS.get(family), **own.get(family, {}), **changes}
    )


def ids_of(judge, texts):
    return [row.ids for row in judge.encode_batch(texts, add_special_tokens=False)]


@functools.cache
def _described(kind):
    made = {"wordpiece": _wordpiece, "bpe": _bpe, "unigram": _unigram}[kind]()
    if kind != "wordpiece":
        made.add_special_tokens([*SPECIAL_TOKENS[:-1], tokenizers.AddedToken("<mask>", lstrip=True, normalized=False)])
        made.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    return made.to_str()


def _wordpiece():
    made = tokenizers.Tokenizer(models.WordPiece({token: index for index, token in enumerate(support.VOCAB)}))
    made.normalizer, made.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    made.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    made.add_special_tokens(support.VOCAB[:5])
    return made


def _bpe():
    made = tokenizers.Tokenizer(models.BPE())
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=400, special_tokens=SPECIAL_TOKENS, initial_alphabet=alphabet, show_progress=False
    )
    made.train_from_iterator(LINES, trainer)
    return made


def _unigram():
    words = ["▁" + word for line in LINES for word in line.split()]
    counts = collections.Counter(w[i : i + n] for w in words for n in range(1, 6) for i in range(len(w) - n + 1))
    pieces = [(piece, math.log(count / counts.total())) for piece, count in counts.items()]
    made = tokenizers.Tokenizer(models.Unigram([*((marker, 0.0) for marker in SPECIAL_TOKENS), *pieces], unk_id=3))
    made.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    return made
