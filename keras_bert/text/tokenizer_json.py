"""Reading `tokenizer.json`. Whatever it asks for that the graph does not do is refused by name."""

import base64
import decimal
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from keras_bert.errors import InputError
from keras_bert.text.charsmap import read_rules
from keras_bert.text.schemes import WORD_START, BytePairs, ComposedBytePairs, ComposedUnigram, Unigram

Json = dict[str, Any]
ANY = None
_BOOL = (False, True)

# For each type of component: its keys, and the values that each may have.
_COMPONENTS: dict[str, dict[str, tuple[object, ...] | None]] = {
    "WordPiece": {
        "vocab": ANY,
        "unk_token": ANY,
        "max_input_chars_per_word": tuple(range(1, 1001)),
        "continuing_subword_prefix": ("##",),
    },
    "Unigram": {"vocab": ANY, "unk_id": ANY, "byte_fallback": (False,)},
    "BPE": {
        "vocab": ANY,
        "merges": ANY,
        "unk_token": ANY,
        "fuse_unk": _BOOL,
        "dropout": (None, 0),
        "continuing_subword_prefix": (None, ""),
        "end_of_word_suffix": (None, ""),
        "byte_fallback": (False,),
        "ignore_merges": (False,),
    },
    "BertNormalizer": {
        "lowercase": _BOOL,
        "strip_accents": (None, *_BOOL),
        "clean_text": (True,),
        "handle_chinese_chars": (True,),
    },
    "NFC": {},
    "Precompiled": {"precompiled_charsmap": ANY},
    # These two only tidy white space, which Unigram's words leave out in any case.
    "Strip": {"strip_left": _BOOL, "strip_right": _BOOL},
    "Replace": {"pattern": ({"Regex": " {2,}"},), "content": (" ", WORD_START)},
    "BertPreTokenizer": {},
    "WhitespaceSplit": {},
    "Metaspace": {
        "replacement": (WORD_START,),
        "str_rep": (WORD_START,),
        "add_prefix_space": _BOOL,
        "prepend_scheme": ("always", "never"),
        "split": (True,),
    },
    "ByteLevel": {"add_prefix_space": _BOOL, "trim_offsets": _BOOL, "use_regex": (True,)},
}
COMPOSING_NORMALIZER = {
    "type": "Sequence",
    "normalizers": [
        {"type": "Replace", "pattern": {"Regex": r"\s{2,}|[\n\r\t]"}, "content": " "},
        {"type": "NFC"},
        {"type": "Strip", "strip_left": False, "strip_right": True},
    ],
}
_SECTIONS = {"model", "normalizer", "pre_tokenizer", "post_processor", "added_tokens", "truncation", "padding"}
_SECTIONS |= {"version", "decoder"}  # Neither changes ids.


class Pipeline(NamedTuple):
    """A tokenizer, but for its added tokens and special tokens."""

    tokens: tuple[str, ...]
    model: Unigram | BytePairs | None = None
    unk: str | None = None
    do_lower_case: bool | None = False
    strip_accents: bool | None = False
    max_word_chars: int | None = None


class Frame(NamedTuple):
    """What the post-processor puts around a pair."""

    cls: str
    sep: str
    double_sep: bool
    segment_ids: bool


def read_pipeline(file: Json, as_written: bool) -> Pipeline:
    """Transformers runs the file `as_written` for its generic class. Its other classes take only the tables from it."""
    if unknown := sorted(set(file) - _SECTIONS):
        raise InputError(f"{unknown[0]} is not supported.")
    for name in ("truncation", "padding"):  # Their lengths are set anew by each call, there as here.
        if (file.get(name) or {}).get("direction", "Right") != "Right":
            raise InputError(f"{name}.direction must be Right.")
    model = {"type": model_type(file), **file["model"]}
    _check("model", model, ("WordPiece", "Unigram", "BPE"))

    if model["type"] == "WordPiece":
        casing = _steps(file, "normalizer", ["BertNormalizer"])["BertNormalizer"]
        _steps(file, "pre_tokenizer", ["BertPreTokenizer"])
        settings = casing.get("lowercase"), casing.get("strip_accents"), model.get("max_input_chars_per_word")
        return Pipeline(
            tokens_in_order(model["vocab"]), None, msgspec.convert(model.get("unk_token"), str | None), *settings
        )
    if model["type"] == "BPE":
        kind = ComposedBytePairs if _steps(file, "normalizer", [], ["NFC"] if as_written else []) else BytePairs
        prefix = _steps(file, "pre_tokenizer", ["ByteLevel"])["ByteLevel"].get("add_prefix_space", True)
        pipeline = byte_pairs(model["vocab"], model["merges"], prefix, kind)
        if as_written and model.get("unk_token") and sum(len(token) == 1 for token in pipeline.tokens) < 256:
            raise InputError("model.unk_token is not supported for a vocabulary that lacks some bytes.")
        return pipeline

    composes = file.get("normalizer") == COMPOSING_NORMALIZER
    steps = {} if composes else _steps(file, "normalizer", [], ["Precompiled", "Strip", "Replace"])
    compiled = base64.b64decode(steps.get("Precompiled", {}).get("precompiled_charsmap") or "")
    if compiled:
        read_rules(compiled)
    needed = ["WhitespaceSplit", "Metaspace"] if as_written else ["Metaspace"]
    space = _steps(file, "pre_tokenizer", needed, ["WhitespaceSplit"])["Metaspace"]
    prefix = space.get("add_prefix_space", True) and space.get("prepend_scheme") != "never"
    tokens, scores = zip(*msgspec.convert(model["vocab"], list[tuple[str, float]]), strict=True)
    scores = tuple(map(_as_rust_reads, scores)) if as_written else scores
    unigram = (ComposedUnigram if composes else Unigram)(scores, compiled, prefix)
    return Pipeline(tokens, unigram, tokens[model["unk_id"]])


def model_type(file: Json) -> str:
    """Old files do not name it."""
    model = file["model"]
    implied = "BPE" if "merges" in model else "Unigram" if "unk_id" in model else "WordPiece"
    return str(model.get("type", implied))


def byte_pairs(vocab: object, merges: object, add_prefix_space: bool, kind: type[BytePairs] = BytePairs) -> Pipeline:
    tokens = tokens_in_order(vocab)
    entries = msgspec.convert(merges, list[str | tuple[str, str]])
    pairs = tuple(entry.partition(" ")[::2] if isinstance(entry, str) else entry for entry in entries)
    known, made_by = set(tokens), {left + right: rank for rank, (left, right) in reversed(list(enumerate(pairs)))}
    for rank, (left, right) in enumerate(pairs):
        if not (left and right and {left, right, left + right} <= known):
            raise InputError(f"merge {rank + 1} ({left} {right}) has a token that the vocabulary lacks.")
        if max(made_by.get(left, 0), made_by.get(right, 0)) > rank:
            raise InputError(f"merge {rank + 1} ({left} {right}) comes before the merge that makes one of its parts.")
    return Pipeline(tokens, kind(pairs, add_prefix_space))


def tokens_in_order(vocab: object) -> tuple[str, ...]:
    """An id that no token has, which a repeated line of `vocab.txt` leaves behind, gets the empty token."""
    ids = msgspec.convert(vocab, dict[str, int])
    tokens = {index: token for token, index in ids.items()}
    if len(tokens) < len(ids) or not 0 <= min(tokens) <= max(tokens) < 2 * len(tokens):
        raise InputError("the vocabulary's ids must be distinct and count from 0.")
    return tuple(tokens.get(index, "") for index in range(max(tokens) + 1))


def read_frame(processor: Json | None, ids: Mapping[str, int]) -> Frame | None:
    """None if the post-processor adds no special tokens."""
    if processor is None or processor["type"] == "ByteLevel":
        return None
    if processor["type"] == "Sequence":
        frames = [frame for step in processor["processors"] if (frame := read_frame(step, ids))]
        if len(frames) == 1:
            return frames[0]
    elif processor["type"] in ("BertProcessing", "RobertaProcessing"):
        is_bert = processor["type"] == "BertProcessing"
        _check_ids(dict([processor["cls"], processor["sep"]]), ids)
        return Frame(processor["cls"][0], processor["sep"][0], not is_bert, is_bert)
    elif processor["type"] == "TemplateProcessing":
        cls, sep = (processor["single"][end].get("SpecialToken", {}).get("id") for end in (0, -1))
        for frame in (Frame(cls, sep, double, types) for double in _BOOL for types in _BOOL):
            if all(processor[form] == pieces for form, pieces in templates(frame).items()):
                _check_ids({token: processor["special_tokens"][token]["ids"][0] for token in (cls, sep)}, ids)
                return frame
    raise InputError(f"post_processor ({processor['type']}) frames texts neither as BERT nor as RoBERTa does.")


def templates(frame: Frame) -> dict[str, list[Json]]:
    def piece(kind: str, name: str, type_id: int = 0) -> Json:
        return {kind: {"id": name, "type_id": type_id}}

    single = [piece("SpecialToken", frame.cls), piece("Sequence", "A"), piece("SpecialToken", frame.sep)]
    closer = piece("SpecialToken", frame.sep, int(frame.segment_ids))
    second = [closer] * frame.double_sep + [piece("Sequence", "B", int(frame.segment_ids)), closer]
    return {"single": single, "pair": single + second}


def _check_ids(stated: Mapping[str, int], ids: Mapping[str, int]) -> None:
    for token, index in stated.items():
        if ids.get(token) != index:
            raise InputError(f"post_processor gives {token} the id {index}, and the vocabulary {ids.get(token)}.")


def _steps(file: Json, section: str, needed: list[str], optional: list[str] | None = None) -> dict[str, Json]:
    """The section's components by type."""
    whole = file.get(section)
    steps = [] if whole is None else whole.get("normalizers", whole.get("pretokenizers", [whole]))
    for step in steps:
        _check(section, step, (*needed, *(optional or ())))
    kinds = [step["type"] for step in steps]
    if [kind for kind in kinds if kind in needed] != needed:
        raise InputError(f"{section} must be {' and then '.join(needed)} for a {model_type(file)} model.")
    return dict(zip(kinds, steps, strict=True))


def _check(section: str, component: Json, kinds: tuple[str, ...]) -> None:
    if component["type"] not in kinds:
        raise InputError(f"{section} {component['type']} is not supported here.")
    keys = {"type": ANY, **_COMPONENTS[component["type"]]}
    for key, value in component.items():
        allowed = keys.get(key, ())
        if allowed is not ANY and value not in allowed:
            raise InputError(f"{section}.{key}={json.dumps(value):.60} is not supported.")


def _as_rust_reads(score: float) -> float:
    """`tokenizers` rounds a number's digits before it scales them. That moves the last bit, which decides ties."""
    number = decimal.Decimal(repr(score))
    places = -int(number.as_tuple().exponent)
    return float(number.scaleb(places)) / 10.0**places if 0 < places < 300 else score
