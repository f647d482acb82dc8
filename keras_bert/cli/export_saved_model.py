"""Export a model for TF Serving, as the next version under a base folder."""

import logging
import pathlib

from keras_bert.cli import flags
from keras_bert.models.loading import model_class
from keras_bert.runs.model_spec import ModelSpec
from keras_bert.serving.export import DEFAULT_TEXT_TOKENS, export_saved_model, next_version

logger = logging.getLogger(__name__)

_SETTING_FLAGS = {
    "text_pairs": "text_pairs",
    "null_score_diff_threshold": "null_threshold",
    "encoder_vectors": "serve_encoder_vectors",
}


def define(f: flags.Flags) -> None:
    flags.source(f, required=True)
    flags.max_seq_length(f)
    flags.dtype(f)
    f.text("export_dir", "The base folder. The next version number is made inside.", required=True)
    f.whole("max_text_tokens", "How far into a text a tagger or a question answerer reads.", DEFAULT_TEXT_TOKENS)
    f.switch("text_pairs", "Whether a classifier's serving_default takes pairs, if the model does not say.", None)
    f.real("null_score_diff_threshold", 'Let a question answerer give "no answer" when it wins by this much.', low=None)
    f.switch(
        "encoder_vectors",
        "An embedder also gives a bare encoder's outputs. By default it does, unless this package saved it.",
        None,
    )


def run(f: flags.Flags) -> None:
    if pathlib.PurePath(f.export_dir).name.isdecimal():
        logger.warning("--export_dir is the base folder, so the version will be made inside %s.", f.export_dir)
    spec = f.fill(ModelSpec)
    source = spec.source()
    cls, settings = model_class(source), {}
    if f.encoder_vectors is None:  # Clients of such a model's earlier exports read those outputs.
        f.values.set_default("encoder_vectors", "keras_bert" not in source.hub_config())
    for flag, name in _SETTING_FLAGS.items():
        if name in cls.setting_names():
            settings[name] = getattr(f, flag)
        elif f.given(flag):
            logger.warning("--%s is ignored: a %s has no such setting.", flag, cls.__name__)
    model = spec.build(cls, **settings)
    path = export_saved_model(model, next_version(f.export_dir), f.max_seq_length, f.dtype, f.max_text_tokens)
    print(f"Exported a {cls.__name__} to {path}.")
