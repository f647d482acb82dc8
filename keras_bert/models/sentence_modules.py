"""The files that sentence-transformers adds to a model folder: pooling, dense layers, normalising and prompts.

Their keys changed in its release 5.4. Both forms are read. The older is written, since every release opens it.
"""

import json
import posixpath
from collections.abc import Mapping
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
import safetensors.numpy

from keras_bert.checkpoints.reading import StoredTensor, open_tensors
from keras_bert.errors import InputError
from keras_bert.sources.file_names import CONFIG, MODULES, WEIGHTS
from keras_bert.sources.source import Source
from keras_bert.storage import files

_TRANSFORMER_CONFIG, _MODEL_CONFIG = "sentence_bert_config.json", "config_sentence_transformers.json"
_OLDER_NAMES = ("roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")  # In place of "bert" there.
_POOLING_KEYS = {  # In the order in which their vectors are joined.
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
ACTIVATIONS = {
    "linear": "torch.nn.modules.linear.Identity",
    **{name.lower(): f"torch.nn.modules.activation.{name}" for name in ("Tanh", "ReLU", "GELU", "Sigmoid", "SiLU")},
}
# Keys that would change the vectors, with the values that do not.
_PLAIN_TRANSFORMER: dict[str, tuple[object, ...]] = {
    "transformer_task": ("feature-extraction",),
    "module_output_name": ("token_embeddings",),
    "modality_config": ({"text": {"method": "forward", "method_output_name": "last_hidden_state"}},),
    **dict.fromkeys(("model_args", "tokenizer_args", "config_args"), ({},)),  # Their names before release 5.4.
    **dict.fromkeys(("model_kwargs", "processor_kwargs", "config_kwargs", "processing_kwargs"), ({},)),
    **dict.fromkeys(("tokenizer_name_or_path", "query_length", "document_length", "query_expansion"), ()),
}
_PLAIN_CROSS_ENCODER = _PLAIN_TRANSFORMER | {
    "transformer_task": ("sequence-classification",),
    "module_output_name": ("scores",),
    "modality_config": ({"text": {"method": "forward", "method_output_name": "logits"}},),
    "do_lower_case": (False,),
}
_ON_THE_VECTOR: dict[str, tuple[object, ...]] = dict.fromkeys(
    ("module_input_name", "module_output_name"), ("sentence_embedding",)
)


class DenseSpec(TypedDict):
    """A dense layer after the pooling. With `residual` its input is added to its output, projected if need be."""

    units: int
    activation: NotRequired[str]
    use_bias: NotRequired[bool]
    residual: NotRequired[bool]


class Modules(NamedTuple):
    """Arguments of `BertEmbedder`, and the tensors of its dense layers."""

    settings: dict[str, Any]
    tensors: dict[str, StoredTensor]


class _Module(TypedDict):
    path: str
    type: str


class _TransformerConfig(TypedDict, total=False):
    max_seq_length: int | None
    do_lower_case: bool


class _PoolingConfig(TypedDict, total=False):
    pooling_mode: str | list[str] | None
    include_prompt: bool


class _DenseConfig(TypedDict):
    out_features: int
    bias: NotRequired[bool]
    activation_function: NotRequired[str]
    use_residual: NotRequired[bool]


class _ModelConfig(TypedDict, total=False):
    prompts: dict[str, str | None] | None
    default_prompt_name: str | None
    similarity_fn_name: str | None
    truncate_dim: int | None
    activation_fn: str | None


def dense_folder(index: int) -> str:
    return f"{index + 2}_Dense"


def is_our_embedder(source: Source) -> bool:
    """Its weights are a bare encoder's, but only it stores this setting."""
    own = source.hub_config.get("keras_bert")
    return isinstance(own, dict) and "matryoshka_dims" in own


def read(source: Source) -> Modules | None:
    """None for a model that sentence-transformers did not save."""
    if (path := source.find(MODULES)) is None:
        if is_our_embedder(source) or ("keras_bert" not in source.hub_config and source.find(f"1_Pooling/{CONFIG}")):
            raise InputError(f"{source.name} is an embedder, but lacks the {MODULES} that says how it pools.")
        return None
    modules = files.parse_json(files.read_text(path), path)
    files.check_json(modules, list[_Module], path)
    kinds = _checked_kinds(modules, source.name)

    transformer = _transformer_config(source, _PLAIN_TRANSFORMER)
    pooling = _config(source, f"{modules[1]['path']}/{CONFIG}", _PoolingConfig, {})
    model = _config(
        source, _MODEL_CONFIG, _ModelConfig, {"model_type": ("SentenceTransformer",)}, required=is_our_embedder(source)
    )
    if kinds[-1] == "Normalize":
        _config(source, f"{modules[-1]['path']}/{CONFIG}", dict, _ON_THE_VECTOR, required=False)
    switched_on = [mode for mode, key in _POOLING_KEYS.items() if pooling.get(key)]
    settings = {
        "max_seq_length": transformer.get("max_seq_length"),
        "lower_case": transformer.get("do_lower_case", False),
        "pooling": pooling.get("pooling_mode") or switched_on or "mean",
        "include_prompt": pooling.get("include_prompt", True),
        "dense": [],
        "normalize": kinds[-1] == "Normalize",
        "prompts": {name: text or "" for name, text in (model.get("prompts") or {}).items()},
        "default_prompt_name": model.get("default_prompt_name"),
        "similarity": (model.get("similarity_fn_name") or "cosine").removesuffix("_product"),
        "truncate_dim": model.get("truncate_dim"),
    }
    tensors: dict[str, StoredTensor] = {}
    for index, module in enumerate(modules[2 : 2 + kinds.count("Dense")]):
        settings["dense"].append(spec := _dense_spec(source, module["path"]))
        found = open_tensors(_subfolder(source, module["path"]))
        _check_tensors(spec, found, f"{source.name}: {module['path']}")
        tensors |= {f"{dense_folder(index)}.{name}": tensor for name, tensor in found.items()}
    return Modules(settings, tensors)


def _transformer_config(source: Source, understood: Mapping[str, tuple[object, ...]]) -> dict[str, Any]:
    names = [_TRANSFORMER_CONFIG, *(_TRANSFORMER_CONFIG.replace("bert", name) for name in _OLDER_NAMES)]
    name = next(filter(source.find, names), _TRANSFORMER_CONFIG)
    return _config(source, name, _TransformerConfig, understood, required=False)


def read_cross_encoder(source: Source) -> dict[str, Any]:
    """Arguments of `BertClassifier`, for a model that sentence-transformers saved."""
    config = source.hub_config
    activation = (config.get("sentence_transformers") or {}).get("activation_fn")
    settings = {"activation_fn": activation or config.get("sbert_ce_default_activation_function")}
    if path := source.find(MODULES):
        modules = files.parse_json(files.read_text(path), path)
        files.check_json(modules, list[_Module], path)
        model = _config(source, _MODEL_CONFIG, _ModelConfig, {}, required=False)
        transformer = _transformer_config(source, _PLAIN_CROSS_ENCODER)
        if len(modules) > 1:
            raise InputError(f"{source.name} has the module {modules[1]['type']}, which BertClassifier lacks.")
        settings |= {
            "text_pairs": True,
            "activation_fn": model.get("activation_fn") or settings["activation_fn"],
            "prompt": (model.get("prompts") or {}).get(model.get("default_prompt_name")),
            "max_seq_length": transformer.get("max_seq_length"),
        }
    return {name: value for name, value in settings.items() if value}


def cross_encoder_files(prompt: str, activation_fn: str | None, max_seq_length: int) -> dict[str, bytes]:
    """What sentence-transformers needs beside `config.json` to give a prompt."""
    kind = "sentence_transformers.base.modules.transformer.Transformer"
    prompts = {"prompts": {"query": prompt}, "default_prompt_name": "query"}
    configs = {
        MODULES: [{"idx": 0, "name": "0", "path": "", "type": kind}],
        _TRANSFORMER_CONFIG: {"transformer_task": "sequence-classification", "max_seq_length": max_seq_length},
        _MODEL_CONFIG: {"model_type": "CrossEncoder", "activation_fn": activation_fn, **prompts},
    }
    return {name: (json.dumps(config, indent=2) + "\n").encode() for name, config in configs.items()}


def _checked_kinds(modules: list[_Module], owner: str) -> list[str]:
    kinds = []
    for module in modules:
        package, kind = module["type"].split(".")[0], module["type"].split(".")[-1]
        if package != "sentence_transformers" or kind not in ("Transformer", "Pooling", "Dense", "Normalize"):
            raise InputError(f"{owner} has the module {module['type']}, which BertEmbedder lacks.")
        if posixpath.isabs(module["path"]) or ".." in module["path"].split("/"):
            raise InputError(f"{owner}: {MODULES} names {module['path']}, which is outside the folder.")
        kinds.append(kind)
    usual = ["Transformer", "Pooling", *["Dense"] * kinds.count("Dense")]
    if kinds not in (usual, [*usual, "Normalize"]) or modules[0]["path"] not in ("", "."):
        raise InputError(
            f"{owner} has the modules {', '.join(kinds)}. BertEmbedder reads a Transformer at the top of the folder, "
            "then Pooling, any Dense layers, and Normalize, in that order."
        )
    return kinds


def _config(
    source: Source, name: str, schema: type, understood: Mapping[str, tuple[object, ...]], required: bool = True
) -> dict[str, Any]:
    path = source.find(name)
    if path is None and required:
        raise InputError(f"{source.name} lacks {name}, which its {MODULES} calls for.")
    config = files.read_json(path, schema) if path else {}
    for key, values in understood.items():
        if config.get(key) not in (None, *values):
            raise InputError(f"{source.name}: {name} has {key}={config[key]!r:.100}, which is not supported.")
    return config


def _subfolder(source: Source, folder: str) -> Source:
    return Source(f"{source.name}/{folder}", lambda name: source.find(f"{folder}/{name}"))


def _dense_spec(source: Source, folder: str) -> DenseSpec:
    config = _config(source, f"{folder}/{CONFIG}", _DenseConfig, _ON_THE_VECTOR)
    stored = config.get("activation_function", ACTIVATIONS["tanh"])
    activation = next((name for name, path in ACTIVATIONS.items() if path == stored), None)
    if activation is None:
        raise InputError(f"{source.name}: {folder} has the activation {stored}, which BertEmbedder lacks.")
    use_bias, residual = config.get("bias", True), config.get("use_residual", False)
    return DenseSpec(units=config["out_features"], activation=activation, use_bias=use_bias, residual=residual)


def _check_tensors(spec: DenseSpec, tensors: Mapping[str, StoredTensor], owner: str) -> None:
    """Elsewhere a head's missing tensor is trained anew. Here it would give wrong vectors."""
    needed = {"linear.weight", *["linear.bias"] * spec["use_bias"]}
    if spec["residual"] and "linear.weight" in tensors and len(set(tensors["linear.weight"].shape)) > 1:
        needed.add("residual.weight")
    if odd := sorted(needed ^ set(tensors)):
        raise InputError(f"{owner}/{odd[0]} is {'missing' if odd[0] in needed else 'unexpected'}, by its {CONFIG}.")


def to_files(settings: Mapping[str, Any], hidden_size: int, weights: Mapping[str, np.ndarray]) -> dict[str, bytes]:
    """Each file's contents by name, from an embedder's settings and the weights of its dense layers."""
    modes = settings["pooling"]
    configs = {
        _TRANSFORMER_CONFIG: {"max_seq_length": settings["max_seq_length"], "do_lower_case": settings["lower_case"]},
        f"1_Pooling/{CONFIG}": {
            "word_embedding_dimension": hidden_size,
            **{key: mode in modes for mode, key in _POOLING_KEYS.items()},
            **({} if modes == [mode for mode in _POOLING_KEYS if mode in modes] else {"pooling_mode": modes}),
            "include_prompt": settings["include_prompt"],
        },
        _MODEL_CONFIG: {
            **{name: settings[name] for name in ("prompts", "default_prompt_name", "truncate_dim")},
            "similarity_fn_name": settings["similarity"],
        },
    }
    paths, contents, width = ["", "1_Pooling"], {}, hidden_size * len(modes)
    for index, spec in enumerate(settings["dense"]):
        paths.append(folder := dense_folder(index))
        configs[f"{folder}/{CONFIG}"] = {
            "in_features": width,
            "out_features": (width := spec["units"]),
            "bias": spec["use_bias"],
            "activation_function": ACTIVATIONS[spec["activation"]],
            **({"use_residual": True} if spec["residual"] else {}),
        }
        own = {name.partition(".")[2]: value for name, value in weights.items() if name.startswith(f"{folder}.")}
        contents[f"{folder}/{WEIGHTS}"] = safetensors.numpy.save(own, metadata={"format": "pt"})
    if settings["normalize"]:
        paths.append(f"{len(paths)}_Normalize")
    kinds = [f"sentence_transformers.models.{path.partition('_')[2] or 'Transformer'}" for path in paths]
    modules = [
        {"idx": index, "name": str(index), "path": paths[index], "type": kind} for index, kind in enumerate(kinds)
    ]
    texts = {name: json.dumps(config, indent=2) + "\n" for name, config in {MODULES: modules, **configs}.items()}
    return contents | {name: text.encode() for name, text in texts.items()}
