"""Our side of the GPU benchmark."""

import sys
import tempfile

import numpy as np
import pandas as pd
import tensorflow as tf

import keras_bert as kb
from benchmarks import gpu_work as work
from keras_bert.cli.main import main


def _epoch(model: kb.BertTask, batches: work.Arrays) -> work.Job:
    model.compile(kb.create_optimizer(2e-5, 1000), jit_compile=True)
    dataset = tf.data.Dataset.from_tensor_slices({name: each.astype(np.int32) for name, each in batches.items()})
    return work.warmed_up(lambda: model.fit(dataset, verbose=0))


def fine_tune(kind: str) -> work.Job:
    model = kb.BertClassifier.from_pretrained(work.SOURCE, num_labels=2, dtype="mixed_bfloat16")
    return _epoch(model, work.labelled_batches(kind))


def pretrain(length: str) -> work.Job:
    model = kb.BertPretrainer.from_pretrained(work.SOURCE, use_dropout=False, dtype="mixed_bfloat16")
    return _epoch(model, work.records(int(length)))


def whole_job() -> work.Job:
    def run() -> None:
        with tempfile.TemporaryDirectory() as folder:
            for split in ("train", "dev"):
                columns = dict(zip(("text_a", "text_b", "label"), work.mrpc(split), strict=True))
                pd.DataFrame(columns).to_csv(f"{folder}/{split}.csv", index=False)
            files = f"--train_file={folder}/train.csv", f"--eval_file={folder}/dev.csv", f"--output_dir={folder}/model"
            stages = "--do_train", "--do_eval", "--num_train_epochs=3"
            if status := main(["run_classifier", f"--init_checkpoint={work.SOURCE}", *files, *stages]):
                sys.exit(status)

    return run


def _classifier() -> kb.BertClassifier:
    return kb.BertClassifier.from_pretrained(work.SOURCE, num_labels=2, dtype="bfloat16")


def predict_many() -> work.Job:
    model, pairs = _classifier(), work.many_pairs()
    return lambda: model.classify(pairs)


def predict_one() -> work.Job:
    model = _classifier()
    return work.warmed_up(lambda: [model.classify([work.ONE_TEXT]) for _ in range(work.SINGLE_TEXTS)])


if __name__ == "__main__":
    if not work.IS_TINY and not tf.config.list_physical_devices("GPU"):
        sys.exit("TensorFlow sees no GPU.")
    work.main({each.__name__: each for each in (fine_tune, pretrain, whole_job, predict_many, predict_one)})
