"""A vocabulary as the files that Transformers opens. Model folders, shards and `.keras` files all keep these."""

import base64
import dataclasses
import json
from collections.abc import Callable

from keras_bert.errors import InputError
from keras_bert.sources.file_names import TOKENIZER, TOKENIZER_CONFIG, VOCAB
from keras_bert.text import tokenizer_files, tokenizer_json
from keras_bert.text.schemes import WORD_START, AddedToken, BytePairs, ComposedBytePairs, ComposedUnigram, Unigram
from keras_bert.text.tokenizer_json import Json
from keras_bert.text.vocabulary import Vocabulary


def to_files(vocabulary: Vocabulary, max_length: int | None = None) -> dict[str, str]:
    """Each file's text, by name. `max_length` is the most tokens that the model reads."""
    settings = _settings(vocabulary) | ({"model_max_length": max_length} if max_length else {})
    texts = {TOKENIZER_CONFIG: json.dumps(settings, indent=2, ensure_ascii=False) + "\n"}
    if vocabulary.model is None:
        texts[VOCAB] = "\n".join(vocabulary.pieces) + "\n"
    if not vocabulary.is_plain:
        texts[TOKENIZER] = json.dumps(_tokenizer_json(vocabulary), ensure_ascii=False) + "\n"
    return texts


def from_files(text: Callable[[str], str | None], owner: str) -> Vocabulary:
    """The inverse of `to_files`. `text(name)` is None for a file that is not there."""
    fields = tokenizer_files.read_folder(tokenizer_files.Folder(owner, text), {})
    if fields is None:
        raise InputError(f"{owner} has neither {TOKENIZER} nor {VOCAB}.")
    return Vocabulary.from_fields(fields, owner)


def _class_name(vocabulary: Vocabulary) -> str:
    """A named class where one frames pairs as this vocabulary does."""
    special_tokens, model = vocabulary.special_tokens, vocabulary.model
    if model is None and not special_tokens.double_sep:
        return "BertTokenizer"
    if tokenizer_files.is_debertas(model, special_tokens):
        return "DebertaV2Tokenizer"
    if special_tokens.double_sep and not special_tokens.segment_ids:
        if type(model) is BytePairs:
            return "RobertaTokenizer"
        if isinstance(model, Unigram) and vocabulary.unk_id == 3:
            return "XLMRobertaTokenizer"
    return tokenizer_files.GENERIC + "Fast"


def _settings(vocabulary: Vocabulary) -> Json:
    special_tokens, settings = vocabulary.special_tokens, dict[str, object](tokenizer_class=_class_name(vocabulary))
    if vocabulary.model is None:
        settings |= vocabulary.casing | {"max_input_chars_per_word": vocabulary.max_word_chars}
    else:
        settings["add_prefix_space"] = vocabulary.model.add_prefix_space
        settings |= {"bos_token": special_tokens.cls, "eos_token": special_tokens.sep}
    if not vocabulary.is_plain:
        named = zip(special_tokens._fields, special_tokens.tokens, strict=False)
        settings |= {f"{name}_token": token for name, token in named if token in vocabulary.ids}
        settings["model_input_names"] = [
            "input_ids",
            *["token_type_ids"] * special_tokens.segment_ids,
            "attention_mask",
        ]
    # With this key, an added_tokens.json or special_tokens_map.json that is left in the folder is not read.
    return settings | {"added_tokens_decoder": _added_tokens(vocabulary)}


def _added_tokens(vocabulary: Vocabulary) -> dict[int, Json]:
    """By id. To Transformers the special tokens are added tokens too."""
    ids, special_tokens = vocabulary.ids, vocabulary.special_tokens.tokens
    added = {ids[token]: AddedToken(token, normalized=False, special=True) for token in special_tokens if token in ids}
    added |= vocabulary.added_by_id(with_special_tokens=True)
    return {index: dataclasses.asdict(token) for index, token in sorted(added.items())}


def _tokenizer_json(vocabulary: Vocabulary) -> Json:
    special_tokens, ids = vocabulary.special_tokens, vocabulary.ids
    frame = tokenizer_json.Frame(
        special_tokens.cls, special_tokens.sep, special_tokens.double_sep, special_tokens.segment_ids
    )
    special = {
        token: {"id": token, "ids": [ids[token]], "tokens": [token]}
        for token in (special_tokens.cls, special_tokens.sep)
    }
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [{"id": index, **token} for index, token in _added_tokens(vocabulary).items()],
        "post_processor": {"type": "TemplateProcessing", **tokenizer_json.templates(frame), "special_tokens": special},
        **_pipeline(vocabulary),
    }


def _pipeline(vocabulary: Vocabulary) -> Json:
    model, ids = vocabulary.model, {token: index for index, token in enumerate(vocabulary.pieces)}
    if isinstance(model, BytePairs):
        bytewise = {"type": "ByteLevel", "add_prefix_space": model.add_prefix_space, "trim_offsets": True}
        pairs = {"type": "BPE", "vocab": ids, "merges": model.merges}
        normalizer = {"type": model.form} if isinstance(model, ComposedBytePairs) else None
        return {"normalizer": normalizer, "pre_tokenizer": bytewise, "decoder": bytewise, "model": pairs}
    if isinstance(model, Unigram):
        scheme = "always" if model.add_prefix_space else "never"
        space = {"type": "Metaspace", "replacement": WORD_START, "prepend_scheme": scheme}
        rules = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(model.charsmap).decode()}
        scored = list(zip(vocabulary.pieces, model.scores, strict=True))
        unigram = {
            "normalizer": rules if model.charsmap else None,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, space]},
            "decoder": space,
            "model": {"type": "Unigram", "unk_id": vocabulary.unk_id, "vocab": scored},
        }
        composing = {"normalizer": tokenizer_json.COMPOSING_NORMALIZER, "pre_tokenizer": space}
        return unigram | composing if isinstance(model, ComposedUnigram) else unigram
    return {
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": vocabulary.strip_accents,
            "lowercase": vocabulary.do_lower_case,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": vocabulary.special_tokens.unk,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": vocabulary.max_word_chars,
            "vocab": ids,
        },
    }
