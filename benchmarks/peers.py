"""The peers, each with its best ordinary settings. They run in their own environment, and import only what they use."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.protocol import BASE, EMBEDDER, Batch, Turns, serve

_INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


def _tokenizer(turns: Turns) -> Any:
    import tokenizers

    return tokenizers.BertWordPieceTokenizer(f"{turns.work['classifier']}/vocab.txt")


def _encoder(turns: Turns) -> Callable[[Batch], dict[str, np.ndarray]]:
    """Pads to the batch's longest row."""
    tokenizer = _tokenizer(turns)
    tokenizer.enable_padding()
    tokenizer.enable_truncation(512)

    def encode(batch: Batch) -> dict[str, np.ndarray]:
        rows = tokenizer.encode_batch([(a, b) if b else a for a, b in zip(batch["a"], batch["b"], strict=True)])
        fields = zip(_INPUTS, ("ids", "attention_mask", "type_ids"), strict=True)
        return {name: np.array([getattr(row, field) for row in rows]) for name, field in fields}

    return encode


def prepare(turns: Turns) -> None:
    """Converts for CTranslate2, and for ONNX Runtime with its own BERT optimiser and then its quantiser."""
    import ctranslate2
    import onnx
    import torch
    import transformers
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    plain, fused, quantised = (str(turns.folder / f"{name}.onnx") for name in ("plain", "float32", "int8"))
    for _ in turns:
        if not (turns.folder / "ctranslate2").exists():
            ctranslate2.converters.TransformersConverter(turns.work["classifier"]).convert(turns.folder / "ctranslate2")
        if (turns.folder / "int8.onnx").exists():
            continue
        model = transformers.BertForSequenceClassification.from_pretrained(
            turns.work["classifier"], attn_implementation="eager"
        )
        sample = tuple(map(torch.tensor, _encoder(turns)(turns.work["pairs"][0]).values()))
        axes = {name: {0: "batch", 1: "length"} for name in _INPUTS}
        torch.onnx.export(
            model.eval(), sample, plain, input_names=_INPUTS, dynamic_axes=axes, opset_version=17, dynamo=False
        )
        optimised = optimize_model(plain, "bert", num_heads=12, hidden_size=768)
        print(
            "ONNX fusions:", {name: count for name, count in optimised.get_fused_operator_statistics().items() if count}
        )
        optimised.save_model_to_file(fused)
        quantize_dynamic(fused, quantised, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})


def onnx_infer(turns: Turns, dtype: str) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = turns.work["threads"]
    session, encode = onnxruntime.InferenceSession(turns.folder / f"{dtype}.onnx", options), _encoder(turns)
    types = {each.name: np.int32 if "int32" in each.type else np.int64 for each in session.get_inputs()}
    turns.answer_with(
        lambda batch: session.run(None, {name: ids.astype(types[name]) for name, ids in encode(batch).items()})[0]
    )


def ctranslate2_infer(turns: Turns, dtype: str) -> None:
    """It has no classifier's head, so that one product is NumPy's."""
    import ctranslate2
    import safetensors

    encoder = ctranslate2.Encoder(
        str(turns.folder / "ctranslate2"), compute_type=dtype, intra_threads=turns.work["threads"]
    )
    with safetensors.safe_open(f"{turns.work['classifier']}/model.safetensors", "numpy") as weights:
        kernel, bias = weights.get_tensor("classifier.weight").T, weights.get_tensor("classifier.bias")
    encode = _encoder(turns)

    def predict(batch: Batch) -> np.ndarray:
        ids, mask, types = encode(batch).values()
        rows, row_types = (
            [row[real > 0].tolist() for row, real in zip(each, mask, strict=True)] for each in (ids, types)
        )
        return np.asarray(np.array(encoder.forward_batch(rows, token_type_ids=row_types).pooler_output) @ kernel + bias)

    turns.answer_with(predict)


def litert_infer(turns: Turns) -> None:
    """Our int8 file, as an app would run it: one text at a time, through the shortest signature that holds it."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(turns.folder / "int8.tflite"), num_threads=turns.work["threads"])
    runners = {length: interpreter.get_signature_runner(f"length_{length}") for length in (16, 32, 64)}
    encode, names = _encoder(turns), ("input_word_ids", "input_mask", "input_type_ids")

    def predict_one(text: str) -> np.ndarray:
        columns = [each.astype(np.int32) for each in encode({"a": [text], "b": [""]}).values()]
        length = min(each for each in runners if each >= columns[0].size)
        inputs = [np.pad(column, [(0, 0), (0, length - column.size)]) for column in columns]
        return np.asarray(runners[length](**dict(zip(names, inputs, strict=True)))["logits"])

    turns.answer_with(lambda batch: np.concatenate([predict_one(text) for text in batch["a"]]))


def sentence_embed(turns: Turns) -> None:
    import sentence_transformers

    model = sentence_transformers.SentenceTransformer(EMBEDDER)
    turns.answer_with(lambda batch: model.encode(batch["a"]))


def torch_embed(turns: Turns, source: str) -> None:
    """The mean of the tokens' outputs, with its default attention, SDPA."""
    import torch
    import transformers

    model, tokenizer = (
        transformers.AutoModel.from_pretrained(source),
        transformers.AutoTokenizer.from_pretrained(source),
    )

    def embed(batch: Batch) -> object:
        inputs = tokenizer(batch["a"], padding=True, truncation=True, return_tensors="pt")
        mask = inputs["attention_mask"][..., None]
        return (model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)

    with torch.inference_mode():
        turns.answer_with(embed)


def sentence_train(turns: Turns) -> None:
    """Its model and loss, in the loop that its trainer runs."""
    import sentence_transformers
    import torch
    from sentence_transformers.sentence_transformer import losses

    model = sentence_transformers.SentenceTransformer(EMBEDDER).train()
    loss, optimizer = (
        losses.MultipleNegativesRankingLoss(model),
        torch.optim.AdamW(model.parameters(), 2e-5, fused=True),
    )
    for _, batch in zip(turns, turns.work["search"], strict=False):
        loss([model.preprocess(batch[key]) for key in "ab"], None).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()


def torch_infer(turns: Turns, dtype: str) -> None:
    import torch
    import transformers

    model = transformers.BertForSequenceClassification.from_pretrained(
        turns.work["classifier"], dtype=getattr(torch, dtype)
    )
    encode = _encoder(turns)
    with torch.inference_mode():
        turns.answer_with(lambda batch: model(**{name: torch.tensor(ids) for name, ids in encode(batch).items()}))


def _torch_train(
    turns: Turns,
    model: Any,
    batches: list[dict[str, np.ndarray]],
    dtype: str,
    loss_of: Callable[..., Any] = lambda model, batch: model(**batch).loss,
) -> None:
    import torch

    optimizer = torch.optim.AdamW(model.train().parameters(), 2e-5, fused=True)
    for _, batch in zip(turns, batches, strict=False):
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == "bfloat16"):
            loss = loss_of(model, {name: torch.tensor(value) for name, value in batch.items()})
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()


def torch_fine_tune(turns: Turns, dtype: str) -> None:
    import transformers

    encode = _encoder(turns)
    batches = [encode(batch) | {"labels": np.array(batch["labels"])} for batch in turns.work["train"]]
    _torch_train(turns, transformers.BertForSequenceClassification.from_pretrained(BASE), batches, dtype)


def torch_pretrain(turns: Turns, dtype: str) -> None:
    import transformers

    from benchmarks.gpu_peer import pretraining_loss

    names = {"input_mask": "attention_mask", "segment_ids": "token_type_ids"}
    records = [
        {names.get(name, name): np.array(each) for name, each in batch.items()} for batch in turns.work["records"]
    ]
    _torch_train(turns, transformers.BertForPreTraining.from_pretrained(BASE), records, dtype, pretraining_loss)


def _hub_classifier(turns: Turns) -> tuple[Any, Callable[[Batch], dict[str, np.ndarray]]]:
    """BERT-base's shape with random weights, which cost the same, fed rows that are padded to the longest."""
    import keras_hub

    backbone = keras_hub.models.BertBackbone(30522, num_layers=12, num_heads=12, hidden_dim=768, intermediate_dim=3072)
    encode, names = _encoder(turns), ("token_ids", "padding_mask", "segment_ids")
    model = keras_hub.models.BertTextClassifier(backbone, num_classes=2, preprocessor=None)
    return model, lambda batch: {
        name: ids.astype(np.int32) for name, ids in zip(names, encode(batch).values(), strict=True)
    }


def hub_infer(turns: Turns) -> None:
    import tensorflow as tf

    model, encode = _hub_classifier(turns)
    spec = {name: tf.TensorSpec([None, None], tf.int32) for name in model.input}
    predict = tf.function(lambda inputs: model(inputs), input_signature=[spec])
    turns.answer_with(lambda batch: predict(encode(batch)))


def hub_fine_tune(turns: Turns) -> None:
    import keras
    import tensorflow as tf

    model, encode = _hub_classifier(turns)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.AdamW(2e-5, global_clipnorm=1.0), loss, jit_compile=False)
    batches = [(encode(batch), np.array(batch["labels"], np.int32)) for batch in turns.work["train"]]
    spec = {name: tf.TensorSpec([32, None], tf.int32) for name in model.input}, tf.TensorSpec([32], tf.int32)
    dataset = tf.data.Dataset.from_generator(lambda: iter(batches), output_signature=spec)
    step = tf.function(model.train_step, input_signature=[spec])  # `fit` would trace again as lengths change.
    for _, batch in zip(turns, dataset, strict=False):
        step(batch)


def tokenize(turns: Turns, source: str = "") -> None:
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_pretrained(source) if source else _tokenizer(turns)._tokenizer
    turns.answer_with(
        lambda batch: [row.ids for row in tokenizer.encode_batch_fast(batch["a"], add_special_tokens=False)]
    )


if __name__ == "__main__":
    inference = onnx_infer, ctranslate2_infer, litert_infer, torch_infer, hub_infer, sentence_embed, torch_embed
    training = torch_fine_tune, torch_pretrain, hub_fine_tune, sentence_train
    serve({function.__name__: function for function in (prepare, tokenize, *inference, *training)})
