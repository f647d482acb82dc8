"""Reading a tokenizer from the files that Transformers keeps it in, and settling their differences as it does."""

import contextlib
import dataclasses
import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from keras_bert.config.schema import schema_of
from keras_bert.errors import InputError
from keras_bert.sources import file_names
from keras_bert.sources.file_names import TOKENIZER, TOKENIZER_CONFIG, VOCAB
from keras_bert.sources.source import Source
from keras_bert.storage import files
from keras_bert.text import tokenizer_json
from keras_bert.text.schemes import MAX_WORD_CHARS, AddedToken, BytePairs, ComposedUnigram, Unigram
from keras_bert.text.special_tokens import BERT_TOKENS, ROBERTA_TOKENS, SpecialTokens
from keras_bert.text.tokenizer_json import Json, Pipeline

logger = logging.getLogger(__name__)

GENERIC = "PreTrainedTokenizer"  # Transformers' class that does whatever tokenizer.json says.
MODEL_TYPES = {
    "BertTokenizer": "WordPiece",
    "DistilBertTokenizer": "WordPiece",
    "ElectraTokenizer": "WordPiece",
    "MPNetTokenizer": "WordPiece",
    "RobertaTokenizer": "BPE",
    "XLMRobertaTokenizer": "Unigram",
    "DebertaV2Tokenizer": "Unigram",
}
_OWN_SPECIAL_TOKENS = {"MPNetTokenizer": ROBERTA_TOKENS._replace(unk="[UNK]"), "DebertaV2Tokenizer": BERT_TOKENS}
_TRANSFORMERS_MAX_WORD_CHARS = 100

# The keys of tokenizer_config.json, beside those that name a token. The first kind must have its usual value.
_FIXED: Json = {
    "tokenize_chinese_chars": True,
    "do_basic_tokenize": True,
    "never_split": [],
    "split_by_punct": False,
    "split_special_tokens": False,
    "padding_side": "right",
    "truncation_side": "right",
    "auto_map": {},
    "init_inputs": [],
    "sp_model_kwargs": {},
    "fast_tokenizer_files": [],
}
_HONOURED = {
    *("tokenizer_class", "do_lower_case", "strip_accents", "add_prefix_space", "max_input_chars_per_word"),
    *("added_tokens_decoder", "additional_special_tokens", "extra_special_tokens", "model_specific_special_tokens"),
    *("model_input_names", "model_max_length", "max_len"),
}
_WITHOUT_EFFECT = {
    *("name_or_path", "tokenizer_file", "vocab_file", "merges_file", "special_tokens_map_file", "full_tokenizer_file"),
    *("backend", "is_local", "local_files_only", "from_slow", "use_fast", "legacy", "processor_class"),
    *("clean_up_tokenization_spaces", "errors", "trim_offsets", "chat_template", "vocab_type", "unk_id"),
    *("max_length", "stride", "truncation_strategy", "pad_to_multiple_of", "pad_token_type_id"),
}

VocabularyFields = dict[str, Any]  # Those of `Vocabulary`. The casing is None if it is not recorded.


@dataclasses.dataclass(frozen=True)
class Folder:
    """A tokenizer's files, wherever they are kept. `text(name)` is None for one that is not there."""

    name: str
    text: Callable[[str], str | None]

    def json(self, file: str) -> Json | None:
        text = self.text(file)
        value = None if text is None else files.parse_json(text, f"{self.name}: {file}")
        if text is not None and not isinstance(value, dict):
            raise InputError(f"{self.name}: {file} must hold a JSON object.")
        return value

    @contextlib.contextmanager
    def reading(self, file: str) -> Iterator[None]:
        """Names the file in errors about its contents."""
        try:
            yield
        except KeyError as error:
            raise InputError(f"{self.name}: {file} lacks {error}.") from None
        except InputError as error:
            raise InputError(f"{self.name}: in {file}, {error}") from None
        except (ValueError, TypeError, AttributeError, IndexError, msgspec.ValidationError) as error:
            raise InputError(f"{self.name}: {file} is not laid out as Transformers writes it ({error}).") from None


def read_one(path: str) -> VocabularyFields:
    """A `tokenizer.json` by itself."""
    fields = read_folder(Folder(os.path.dirname(path) or ".", {TOKENIZER: files.read_text(path)}.get), {})
    assert fields is not None
    return fields


def read(source: Source) -> VocabularyFields | None:
    def text(name: str) -> str | None:
        path = source.find(name)
        return path and files.read_text(path)

    fields = read_folder(Folder(source.name, text), source.hub_config)
    if fields is None and (stored := next(filter(source.find, file_names.SENTENCEPIECE), None)):
        raise InputError(
            f"{source.name} has {stored} but no {TOKENIZER}. Transformers writes one if you open the "
            "folder with AutoTokenizer and call save_pretrained."
        )
    return fields


def read_folder(folder: Folder, config: Json) -> VocabularyFields | None:
    """None if the folder has no vocabulary. `config` is the model's `config.json`."""
    settings, file = folder.json(TOKENIZER_CONFIG) or {}, folder.json(TOKENIZER)
    listed: Json = {}
    if "added_tokens_decoder" not in settings:
        settings |= folder.json(file_names.SPECIAL_TOKENS) or {}
        listed = folder.json(file_names.ADDED_TOKENS) or {}
    kind = _class_of(folder, settings, config, has_file=file is not None)
    with folder.reading(TOKENIZER_CONFIG):
        _check_settings(settings, folder.name)

    pipeline = _from_older_files(folder, kind) if file is None else _from_json(folder, kind, file)
    if pipeline is None:
        return None
    with folder.reading(TOKENIZER_CONFIG):
        if kind != GENERIC:
            pipeline = _with_settings(pipeline, settings, config)
        special_tokens = _named_special_tokens(pipeline, settings, kind)
        if kind == "DebertaV2Tokenizer" and (
            settings.get("do_lower_case") or not is_debertas(pipeline.model, special_tokens)
        ):
            raise InputError(f"a {kind} needs BERT's special tokens, cased text, a prefix space and a normalizer.")
        if kind != "DebertaV2Tokenizer" and isinstance(pipeline.model, ComposedUnigram):
            raise InputError(f"tokenizer_class must be DebertaV2Tokenizer, since {TOKENIZER} has its normalizer.")
        inputs = msgspec.convert(settings.get("model_input_names"), list[str] | None)
    with folder.reading("the list of added tokens"):
        tokens, added = _add_tokens(pipeline.tokens, settings, listed, (file or {}).get("added_tokens") or [])
    with folder.reading(TOKENIZER):
        special_tokens = _framed(special_tokens, (file or {}).get("post_processor"), tokens, kind)
    has_one_type = config.get("type_vocab_size") == 1 and config.get("model_type", "bert") != "bert"
    if has_one_type or (inputs and "token_type_ids" not in inputs):
        special_tokens = special_tokens._replace(segment_ids=False)

    # WordPiece finds its special tokens by itself.
    added = [token for token in added if pipeline.model or token.content not in special_tokens.tokens]
    if pipeline.model:
        unlisted = set(special_tokens.tokens).intersection(tokens) - {token.content for token in added}
        added += [_special(token) for token in unlisted]
    ids = {token: index for index, token in enumerate(tokens)}
    return {
        "tokens": tokens,
        "do_lower_case": pipeline.do_lower_case,
        "strip_accents": pipeline.strip_accents,
        "model": pipeline.model,
        "special_tokens": special_tokens,
        "added": tuple(sorted(added, key=lambda token: ids[token.content])),
        "num_appended": len(tokens) - len(pipeline.tokens),
        "max_word_chars": pipeline.max_word_chars or MAX_WORD_CHARS,
    }


def is_debertas(model: Unigram | BytePairs | None, special_tokens: SpecialTokens) -> bool:
    if not isinstance(model, Unigram) or not (model.charsmap or isinstance(model, ComposedUnigram)):
        return False
    return model.add_prefix_space and special_tokens.tokens == BERT_TOKENS.tokens and not special_tokens.double_sep


def _class_of(folder: Folder, settings: Json, config: Json, has_file: bool) -> str:
    named = settings.get("tokenizer_class") or config.get("tokenizer_class")
    if not named and "model_type" in config:
        with folder.reading(file_names.CONFIG):
            return schema_of(config["model_type"]).tokenizer_class
    kind = str(named or (GENERIC if has_file else "BertTokenizer")).removesuffix("Fast")
    if kind in (GENERIC, "TokenizersBackend"):
        return GENERIC
    if kind not in MODEL_TYPES:
        raise InputError(
            f"{folder.name} splits text differently from BERT and its relatives: its tokenizer_class is {named}."
        )
    return kind


def _check_settings(settings: Json, owner: str) -> None:
    for key, usual in _FIXED.items():
        if settings.get(key) not in (None, usual):
            raise InputError(f"{key}={json.dumps(settings[key]):.60} splits text differently, and is not supported.")
    for key in ("do_lower_case", "strip_accents", "add_prefix_space"):
        if settings.get(key) not in (None, False, True):
            raise InputError(f"{key} must be true or false, but is {settings[key]!r:.60}.")
    if settings.get("max_input_chars_per_word", 1) not in range(1, 1001):
        raise InputError("max_input_chars_per_word must be from 1 to 1000.")
    known = {*_FIXED, *_HONOURED, *_WITHOUT_EFFECT}
    if unknown := [key for key in settings if key not in known and not key.endswith("_token")]:
        logger.warning(
            "%s: Transformers does not read %s in %s, nor do we.", owner, ", ".join(unknown), TOKENIZER_CONFIG
        )


def _from_json(folder: Folder, kind: str, file: Json) -> Pipeline:
    with folder.reading(TOKENIZER):
        if kind != GENERIC and tokenizer_json.model_type(file) != MODEL_TYPES[kind]:
            raise InputError(f"the model is {tokenizer_json.model_type(file)}, which does not suit a {kind}.")
        pipeline = tokenizer_json.read_pipeline(file, as_written=kind == GENERIC)
    if pipeline.model or (text := folder.text(VOCAB)) is None:
        return pipeline
    lines = stripped_lines(text)
    ids = {token: index for index, token in enumerate(lines)}
    if len(lines) == len(pipeline.tokens) and all(
        token.strip() == line or ids[line] != index
        for index, (token, line) in enumerate(zip(pipeline.tokens, lines, strict=True))
    ):
        return pipeline._replace(tokens=lines, max_word_chars=pipeline.max_word_chars if kind == GENERIC else None)
    message = "%s: %s (%d tokens) differs from %s (%d tokens). Using the latter, as Transformers does."
    logger.warning(message, folder.name, VOCAB, len(lines), TOKENIZER, len(pipeline.tokens))
    return pipeline


def _from_older_files(folder: Folder, kind: str) -> Pipeline | None:
    if kind == "RobertaTokenizer" and (vocab := folder.json(file_names.BPE_VOCAB)) is not None:
        merges = [
            line for line in stripped_lines(folder.text(file_names.BPE_MERGES) or "") if not line.startswith("#version")
        ]
        with folder.reading(file_names.BPE_MERGES):
            pipeline = tokenizer_json.byte_pairs(vocab, merges, add_prefix_space=False)
            if not merges:
                raise InputError("there are no merges.")
        return pipeline
    if MODEL_TYPES.get(kind, "WordPiece") == "WordPiece" and (text := folder.text(VOCAB)) is not None:
        return Pipeline(stripped_lines(text), do_lower_case=None, strip_accents=None)
    return None


def _with_settings(pipeline: Pipeline, settings: Json, config: Json) -> Pipeline:
    """Transformers' named classes take these from tokenizer_config.json, whatever tokenizer.json says."""
    if pipeline.model is not None:
        prefix = settings.get("add_prefix_space")
        prefix = isinstance(pipeline.model, Unigram) if prefix is None else prefix
        return pipeline._replace(model=dataclasses.replace(pipeline.model, add_prefix_space=prefix))
    if settings.get("do_lower_case") is not None:
        pipeline = pipeline._replace(do_lower_case=settings["do_lower_case"], strip_accents=None)
    # A BERT with a vocab.txt keeps the original's limit on a word.
    is_original = pipeline.max_word_chars is None and config.get("model_type", "bert") == "bert"
    limit = MAX_WORD_CHARS if is_original else _TRANSFORMERS_MAX_WORD_CHARS
    return pipeline._replace(
        strip_accents=settings.get("strip_accents", pipeline.strip_accents),
        max_word_chars=settings.get("max_input_chars_per_word", limit),
    )


def _named_special_tokens(pipeline: Pipeline, settings: Json, kind: str) -> SpecialTokens:
    usual = _OWN_SPECIAL_TOKENS.get(kind, ROBERTA_TOKENS if pipeline.model else BERT_TOKENS)
    keys = ["pad", "unk", *(("bos", "eos") if kind == "XLMRobertaTokenizer" else ("cls", "sep")), "mask"]
    names = [
        _special(settings.get(f"{key}_token") or token).content for key, token in zip(keys, usual.tokens, strict=True)
    ]
    pad, unk, cls, sep, mask = names
    return usual._replace(pad=pad, unk=pipeline.unk or unk, cls=cls, sep=sep, mask=mask)


def _framed(special_tokens: SpecialTokens, processor: Json | None, tokens: tuple[str, ...], kind: str) -> SpecialTokens:
    frame = tokenizer_json.read_frame(processor, {token: index for index, token in enumerate(tokens)})
    if frame is None and kind == GENERIC:
        raise InputError(
            f"post_processor adds no special tokens such as {special_tokens.cls}, and the encoder needs them."
        )
    if frame is None:
        return special_tokens
    if kind == GENERIC:
        return special_tokens._replace(**frame._asdict())
    if frame[:3] != (special_tokens.cls, special_tokens.sep, special_tokens.double_sep):
        raise InputError(f"post_processor frames texts differently from a {kind}.")
    return special_tokens


def _add_tokens(
    pieces: tuple[str, ...], settings: Json, listed: Json, in_file: list[Json]
) -> tuple[tuple[str, ...], list[AddedToken]]:
    """All the tokens, and the added ones. Three files may list those, and a special token counts as one."""
    special = {token.content: token for token in _special_tokens(settings)}
    by_id = {index: special.get(content, AddedToken(content)) for content, index in listed.items()}
    by_id |= {entry["id"]: _added_token(entry) for entry in in_file}
    by_id |= {int(index): _added_token(entry) for index, entry in settings.get("added_tokens_decoder", {}).items()}

    tokens, ids = list(pieces), {token: index for index, token in enumerate(pieces)}
    added: dict[str, AddedToken] = {}
    for stated, token in [*sorted(by_id.items()), *((None, token) for token in special.values())]:
        if token.content not in ids:
            if stated is None and token.content in BERT_TOKENS.tokens:
                continue
            ids[token.content] = len(tokens)
            tokens.append(token.content)
        if stated not in (None, ids[token.content]):
            raise InputError(
                f"{token.content!r} has the id {stated}, where {ids[token.content]} is due. "
                "The vocabulary may be cut short, or another model's."
            )
        added.setdefault(token.content, token)
    return tuple(tokens), list(added.values())


def _special_tokens(settings: Json) -> Iterable[AddedToken]:
    values = [value for key, value in settings.items() if key.endswith("_token") and isinstance(value, str | dict)]
    for key in ("additional_special_tokens", "extra_special_tokens", "model_specific_special_tokens"):
        more = settings.get(key) or []
        values += more.values() if isinstance(more, dict) else more
    return map(_special, filter(None, values))


def _special(token: str | Json) -> AddedToken:
    return _added_token({**(token if isinstance(token, dict) else {"content": token}), "special": True})


def _added_token(entry: Json) -> AddedToken:
    return msgspec.convert({"normalized": not entry.get("special"), **entry}, AddedToken)


def stripped_lines(text: str) -> tuple[str, ...]:
    return tuple(line.strip() for line in text.rstrip().split("\n"))
