"""Our contenders, each through the ordinary API."""

import json
import os
import shutil

import keras
import numpy as np
import tensorflow as tf

import keras_bert as kb
from benchmarks.protocol import BASE, Batch, Turns, serve


def prepare(turns: Turns) -> None:
    """Exports the classifier in each precision, and notes what each predicts."""
    for _ in turns:
        if (turns.folder / "labels.json").exists():
            continue
        model, labels = kb.BertClassifier.from_pretrained(turns.work["classifier"]), {}
        for dtype in turns.work["dtypes"]:
            shutil.rmtree(turns.folder / dtype, ignore_errors=True)
            loaded = tf.saved_model.load(kb.export_saved_model(model, turns.folder / dtype, 384, dtype))
            logits = [_request(loaded, batch)["logits"] for batch in turns.work["agreement"]]
            labels[dtype] = np.concatenate(logits).argmax(1).tolist()
        (turns.folder / "labels.json").write_text(json.dumps(labels))


def _request(loaded: tf.Module, batch: Batch) -> dict[str, tf.Tensor]:
    return dict(loaded.signatures["text_pair"](text=tf.constant(batch["a"]), text_b=tf.constant(batch["b"])))


def infer(turns: Turns, dtype: str, frozen_weights: str = "0") -> None:
    os.environ["TF_ONEDNN_ASSUME_FROZEN_WEIGHTS"] = frozen_weights
    loaded = tf.saved_model.load(turns.folder / dtype)
    turns.answer_with(lambda batch: _request(loaded, batch))


def fine_tune(turns: Turns, dtype: str) -> None:
    model = kb.BertClassifier.from_pretrained(BASE, num_labels=2, dtype=dtype.replace("bf", "mixed_bf"))
    model.compile(kb.create_optimizer(2e-5, 100))
    a, b, labels = ([item for batch in turns.work["train"] for item in batch[key]] for key in ("a", "b", "labels"))
    turns.train_with_fit(keras, lambda calls: model.fit((a, b), labels, 32, shuffle=False, verbose=0, callbacks=calls))


def pretrain(turns: Turns, dtype: str) -> None:
    model = kb.BertPretrainer.from_pretrained(BASE, dtype=dtype.replace("bf", "mixed_bf"))
    model.compile(kb.create_optimizer(1e-4, 100))
    batches = kb.pretraining_dataset(turns.work["shard"], len(turns.work["records"][0]["input_ids"]), training=False)
    turns.train_with_fit(keras, lambda calls: model.fit(batches, verbose=0, callbacks=calls))


def tokenize(turns: Turns, source: str = BASE) -> None:
    tokenizer = kb.BertTokenizer.from_pretrained(source)
    turns.answer_with(lambda batch: tokenizer(batch["a"]))


if __name__ == "__main__":
    serve({function.__name__: function for function in (prepare, infer, fine_tune, pretrain, tokenize)})
