"""`search-tiny-STS-B` of `benchmarks.scores` with sentence-transformers. Run it in the peers' environment."""

import csv
import sys

import sentence_transformers
import torch
import transformers
from scipy import stats
from sentence_transformers.sentence_transformer import losses

BATCH_SIZE, LEARNING_RATE = 32, 3e-4


def read(path: str) -> list[tuple[str, str, float]]:
    with open(path, encoding="utf-8") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        return [(row["sentence1"], row["sentence2"], float(row["score"])) for row in rows]


def spearman(folder: str, seed: int) -> float:
    """Its model and loss, with the optimizer, schedule and clipping of its trainer."""
    torch.manual_seed(seed)
    model, train = (
        sentence_transformers.SentenceTransformer("google/bert_uncased_L-2_H-128_A-2"),
        read(f"{folder}/train.tsv"),
    )
    groups = [
        {"params": [each for each in model.parameters() if (each.ndim > 1) == decays], "weight_decay": 0.01 * decays}
        for decays in (True, False)
    ]
    steps, optimizer, loss = (
        len(train) // BATCH_SIZE,
        torch.optim.AdamW(groups, LEARNING_RATE),
        losses.CoSENTLoss(model),
    )
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    model.train()
    for rows in torch.randperm(len(train)).split(BATCH_SIZE)[:steps]:
        firsts, seconds, scores = map(list, zip(*(train[row] for row in rows), strict=True))
        loss([model.preprocess(firsts), model.preprocess(seconds)], torch.tensor(scores)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    firsts, seconds, scores = map(list, zip(*read(f"{folder}/dev.tsv"), strict=True))
    return float(stats.spearmanr(model.similarity_pairwise(model.encode(firsts), model.encode(seconds)), scores)[0])


if __name__ == "__main__":
    print([round(100 * spearman(sys.argv[1], seed), 2) for seed in (1, 2, 3)])
