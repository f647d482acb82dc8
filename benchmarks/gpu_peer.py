"""PyTorch's side of the GPU benchmark: Transformers with SDPA and fused AdamW, in bfloat16."""

import tempfile
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks import gpu_work as work

DEVICE = "cpu" if work.IS_TINY else "cuda"
Tensors = dict[str, torch.Tensor]


def pretraining_loss(model: Any, batch: Tensors) -> torch.Tensor:
    """Only the masked positions are decoded, as in ours. Transformers' own `forward` decodes them all."""
    encoded = model.bert(batch["input_ids"], batch["attention_mask"], batch.get("token_type_ids"))
    masked = torch.take_along_dim(encoded.last_hidden_state, batch["masked_lm_positions"][..., None], 1)
    words, is_next = model.cls(masked, encoded.pooler_output)
    labels = torch.where(batch["masked_lm_weights"] > 0, batch["masked_lm_ids"], -100)
    loss = torch.nn.functional.cross_entropy
    return loss(words.flatten(0, 1), labels.flatten()) + loss(is_next, batch["next_sentence_labels"].flatten())


def _trainer(model: Any, loss_of: Callable[[Tensors], torch.Tensor]) -> Callable[[Iterable[list[Tensors]]], float]:
    """Each update comes as one or more groups of rows, of equal size."""
    optimizer = torch.optim.AdamW(model.to(DEVICE).train().parameters(), 2e-5, fused=True)

    def train(updates: Iterable[list[Tensors]]) -> float:
        for groups in updates:
            for group in groups:
                with torch.autocast(DEVICE, torch.bfloat16, enabled=not work.IS_TINY):
                    loss = loss_of({name: each.to(DEVICE, non_blocking=True) for name, each in group.items()})
                (loss / len(groups)).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        return float(loss.detach())  # It waits for the device.

    return train


def _by_length(batches: work.Arrays, groups: int) -> list[list[Tensors]]:
    """Each batch in groups of like length, each cut to its longest row, rounded up to 8."""

    def group(step: int, rows: np.ndarray) -> Tensors:
        width = -(-batches["attention_mask"][step, rows].sum(1).max() // 8) * 8
        columns = {name: each[step, rows] for name, each in batches.items()}
        columns |= {name: columns[name][:, :width] for name in ("input_ids", "attention_mask")}
        return {name: torch.tensor(each).long() for name, each in columns.items()}

    orders = np.argsort(batches["attention_mask"].sum(2), 1)
    return [[group(step, rows) for rows in np.split(order, groups)] for step, order in enumerate(orders)]


def _compiled(function: Callable[[Tensors], torch.Tensor]) -> Callable[[Tensors], torch.Tensor]:
    return function if work.IS_TINY else torch.compile(function)


def _classifier() -> Any:
    return transformers.BertForSequenceClassification.from_pretrained(work.SOURCE, attn_implementation="sdpa")


def fine_tune(kind: str, groups: str = "1") -> work.Job:
    model, updates = _classifier(), _by_length(work.labelled_batches(kind), int(groups))
    train = _trainer(model, _compiled(lambda batch: model(**batch).loss))
    return work.warmed_up(lambda: train(updates))


def pretrain(length: str) -> work.Job:
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    model = transformers.BertForPreTraining.from_pretrained(work.SOURCE, attn_implementation="sdpa", **no_dropout)
    updates = _by_length(work.records(int(length)), 1)
    train = _trainer(model, _compiled(lambda batch: pretraining_loss(model, batch)))
    return work.warmed_up(lambda: train(updates))


def _encoder() -> Callable[..., Tensors]:
    tokenizer = transformers.BertTokenizer.from_pretrained(work.SOURCE)
    return lambda *texts: dict(tokenizer(*texts, padding=True, return_tensors="pt"))


@torch.inference_mode()
def _labels(model: Any, encode: Callable[..., Tensors], *texts: list[str]) -> np.ndarray:
    """In batches of 256, of like length."""
    order = np.argsort([sum(map(len, row)) for row in zip(*texts, strict=True)])
    found = []
    for rows in np.array_split(order, range(256, len(order), 256)):
        batch = encode(*([column[row] for row in rows] for column in texts))
        found.append(model(**{name: each.to(DEVICE) for name, each in batch.items()}).logits.argmax(1))
    return np.asarray(torch.cat(found).cpu().numpy()[order.argsort()])


def whole_job() -> work.Job:
    """A plain uncompiled script: three epochs, the dev set's accuracy, and a saved model."""

    def run() -> None:
        model, encode, (firsts, seconds, labels) = _classifier(), _encoder(), work.mrpc("train")
        order = np.concatenate([np.random.default_rng(epoch).permutation(len(labels)) for epoch in range(3)])

        def batch(rows: np.ndarray) -> Tensors:
            texts = [firsts[row] for row in rows], [seconds[row] for row in rows]
            return encode(*texts) | {"labels": torch.tensor([labels[row] for row in rows])}

        train = _trainer(model, lambda batch: model(**batch).loss)
        train([batch(rows)] for rows in np.array_split(order, range(32, len(order), 32)))
        *texts, expected = work.mrpc("dev")
        print("accuracy", np.mean(_labels(model.eval(), encode, *texts) == expected))
        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder)

    return run


def predict_many() -> work.Job:
    model, encode, pairs = _classifier().to(DEVICE, torch.bfloat16).eval(), _encoder(), work.many_pairs()
    return lambda: _labels(model, encode, *pairs)


def predict_one() -> work.Job:
    model, encode = _classifier().to(DEVICE, torch.bfloat16).eval(), _encoder()
    return work.warmed_up(lambda: [_labels(model, encode, [work.ONE_TEXT]) for _ in range(work.SINGLE_TEXTS)])


if __name__ == "__main__":
    work.main({each.__name__: each for each in (fine_tune, pretrain, whole_job, predict_many, predict_one)})
