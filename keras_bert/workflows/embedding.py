"""Fine-tuning, scoring and predicting with an embedder."""

import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_bert.datafiles.search_files import ITSELF, Collection, ScoredPairs
from keras_bert.errors import InputError
from keras_bert.feeding.in_memory import Data
from keras_bert.models.classifier import BertClassifier
from keras_bert.models.embedder import BertEmbedder
from keras_bert.models.loading import model_class
from keras_bert.models.settings import Settings
from keras_bert.progress import Progress
from keras_bert.runs.model_spec import ModelSpec
from keras_bert.runs.output_names import MATCHES, PREDICTIONS, VECTORS
from keras_bert.runs.workspace import Workspace
from keras_bert.scoring import metrics, retrieval
from keras_bert.text.strings import to_strings
from keras_bert.training.strategy import has_several_processes
from keras_bert.training.truncation import Truncation
from keras_bert.workflows import searching
from keras_bert.workflows.fine_tuning import FineTuning
from keras_bert.workflows.routine import Results, Routine, text_columns
from keras_bert.workflows.searching import Search, TextTable

logger = logging.getLogger(__name__)

SearchData = ScoredPairs | Collection
_RANKED = 100


def load_reranker(job: FineTuning, source: str) -> BertClassifier:
    if model_class((spec := ModelSpec(source)).stored) is BertClassifier:
        reranker = job.workspace.build(spec, BertClassifier, training=False)
        if reranker.num_labels == 1:
            return reranker
    raise InputError(f"--reranker={source} is not a trained classifier with one output.")


def run_embedder(
    job: FineTuning,
    train: SearchData | None,
    dev: SearchData | None,
    test: TextTable | None,
    settings: Settings,
    search: Search,
    mine_negatives: bool = False,
    prompt_name: str | None = None,
) -> Results:
    """Trains on `train`, scores `dev`, and embeds `test` or searches for its queries, each if given.

    `settings` are arguments of `BertEmbedder`. Prompts among them are added to the model's own.
    """
    has_negatives = isinstance(train, Collection) and (len(train.examples) > 2 or mine_negatives)
    if train and job.options.train_batch_size == 1 and not has_negatives:
        raise InputError("Pairs are learned by comparing those of a batch, so --train_batch_size must be at least 2.")
    if search.reranker and not (isinstance(dev, Collection) or search.corpus):
        raise InputError("--reranker needs --corpus_file, or --do_eval on queries and passages.")
    if test and has_several_processes(job.workspace.strategy):
        raise InputError("An embedder's --do_predict runs in one process. Run it by itself, on the trained model.")
    if search.corpus:
        job.refuse_as_output(search.corpus.name, (MATCHES,))
    if mine_negatives:
        if not isinstance(train, Collection):
            raise InputError("--mine_negatives needs --do_train on queries and their passages, without scores.")
        # By the model that the run begins with, so that a resumed or finished run has the same ones.
        miner = job.workspace.build(job.spec, BertEmbedder, False, max_seq_length=job.max_seq_length, **settings)
        train = searching.with_mined_negatives(miner, train)
        del miner
    return job.run(Embedding(settings, isinstance(dev, ScoredPairs), search, prompt_name), train, dev, test)


@dataclasses.dataclass(frozen=True)
class Embedding(Routine[BertEmbedder, SearchData, list[Any]]):
    """Predictions are each pair's similarity, or each query's best passages."""

    task = BertEmbedder
    changes: Settings
    scores_pairs: bool
    search: Search
    prompt_name: str | None

    def require_labels(self, examples: SearchData) -> None:
        if isinstance(examples, ScoredPairs) and len(set(examples.scores)) < 2:
            raise InputError(f"Every pair of {examples.name} has the same score. If they all match, pass --noscored.")

    def settings(self, train: SearchData | None) -> Settings:
        return self.changes

    def check(self, model: BertEmbedder, examples: SearchData) -> None:
        if isinstance(examples, ScoredPairs):
            texts = text_columns(model, examples.texts)
            Truncation().count(model, texts).report(examples.name, model.max_seq_length)
            return
        columns = {"queries": examples.queries, "passages": examples.passages}
        for (role, column), prompt in zip(columns.items(), model.search_prompts(), strict=True):
            texts = (prompt + to_strings(column),)
            Truncation().count(model, texts).report(f"{examples.name}, {role}", model.max_seq_length)

    def rows(self, model: BertEmbedder, examples: SearchData) -> Data:
        model.check_similarity_to_train()
        data = Data(examples.texts, examples.scores) if isinstance(examples, ScoredPairs) else Data(examples.examples)
        return model.feeder().rows(data)

    def predict(self, model: BertEmbedder, examples: SearchData, batch_size: int | None) -> list[Any]:
        """Batches go by token count, whatever `batch_size` is."""
        if isinstance(examples, ScoredPairs):
            firsts, seconds = (model.embed(texts, model.default_prompt_name or "") for texts in examples.texts)
            return list(retrieval.pair_similarities(firsts, seconds, model.similarity))
        query_prompt, passage_prompt = model.search_prompts()
        queries = model.embed(examples.queries, prompt=query_prompt)
        parts = searching.embedded(model, examples.passages, len(examples.passages), passage_prompt)
        count = max(_RANKED, self.search.rerank_top_k)
        found = retrieval.search(queries, parts, model.similarity, count + 1)[0].tolist()
        return [
            [place for place in ranking if judged.get(place) != ITSELF][:count]
            for ranking, judged in zip(found, examples.judgements, strict=True)
        ]

    def score(self, model: BertEmbedder, examples: SearchData, predictions: list[Any]) -> Results:
        if isinstance(examples, ScoredPairs):
            scores = metrics.regression_scores(np.array(examples.scores), np.array(predictions)[:, None])
            return {name: scores[name] for name in ("spearman", "pearson")}
        scores = retrieval.ranking_scores(predictions, examples.judgements)
        if self.search.reranker:
            reranked = retrieval.ranking_scores(self._reranked(examples, predictions), examples.judgements)
            scores |= {f"reranked_{name}": value for name, value in reranked.items()}
        return scores

    def _reranked(self, examples: Collection, rankings: list[list[int]]) -> Iterator[list[int]]:
        assert self.search.reranker
        progress = Progress("Reranking", len(examples.queries), "queries")
        for query, ranking in zip(examples.queries, rankings, strict=True):
            best, rest = ranking[: self.search.rerank_top_k], ranking[self.search.rerank_top_k :]
            with progress.alone():
                order = self.search.reranker.rank(query, [examples.passages[place] for place in best])
            yield [best[index] for index, _ in order] + rest
            progress.advance()

    def score_names(self, model: BertEmbedder) -> tuple[str, ...]:
        if self.scores_pairs:
            return "spearman", "pearson"
        return "ndcg_at_10", "mrr_at_10", "recall_at_10", "recall_at_100"

    def check_table(self, model: BertEmbedder, table: TextTable) -> None:
        if self.prompt_name not in (None, *model.prompts):
            raise InputError(f"--prompt_name must be one of the model's prompts: {', '.join(model.prompts) or 'none'}.")

    def predict_table(
        self, model: BertEmbedder, table: TextTable, batch_size: int | None, workspace: Workspace
    ) -> None:
        if self.search.corpus:
            self.search.write_matches(model, table, workspace.path(MATCHES))
        else:
            prompt = model.prompts[self.prompt_name] if self.prompt_name else model.search_prompts()[1]
            searching.write_vectors(model, table, prompt, workspace.path(VECTORS))
            searching.write_vector_rows(table, workspace.path(PREDICTIONS))
