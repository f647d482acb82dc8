"""The limit on our speed: `tf.matmul` alone, doing the dense products that a BERT-base classifier needs for a batch."""

import numpy as np
import tensorflow as tf

import keras_bert as kb
from benchmarks.protocol import BASE, Batch, Turns, serve

_BLOCK = [(768, 3 * 768), (768, 768), (768, 3072), (3072, 768)]


def matmul(turns: Turns, dtype: str) -> None:
    """Padding is left out. Past its first product, the last block is needed only for one token of each row."""
    preprocessor = kb.BertPreprocessor.from_pretrained(BASE, max_seq_length=384)
    kernels = [tf.cast(tf.random.normal(shape), dtype) for shape in 12 * _BLOCK]

    def operands(batch: Batch) -> list[tuple[tf.Tensor, tf.Tensor]]:
        tokens = int(np.sum(preprocessor((batch["a"], batch["b"]))["input_mask"]))
        counts = [tokens] * (len(kernels) - 3) + [len(batch["a"])] * 3
        shapes = [(count, kernel.shape[0]) for count, kernel in zip(counts, kernels, strict=True)]
        inputs = {shape: tf.cast(tf.random.normal(shape), dtype) for shape in set(shapes)}
        return [(inputs[shape], kernel) for shape, kernel in zip(shapes, kernels, strict=True)]

    batches = {name: list(map(operands, turns.work[name])) for name in ("pairs", "single", "train")}
    for name in turns:
        training = name == "train"
        for batch in [batches[name].pop(0)] if training else batches[name]:
            for x, kernel in batch:
                y = tf.matmul(x, kernel)
                if training:
                    tf.matmul(y, kernel, transpose_b=True)
                    tf.matmul(x, y, transpose_a=True)


if __name__ == "__main__":
    serve({"matmul": matmul})
