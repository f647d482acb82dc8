"""Fine-tuning, scoring and predicting with an embedder."""

from keras_bert.datafiles.search_files import Collection, ScoredPairs, SearchData
from keras_bert.errors import InputError
from keras_bert.models.classifier import BertClassifier
from keras_bert.models.embedder import BertEmbedder
from keras_bert.models.loading import model_class
from keras_bert.models.settings import Settings
from keras_bert.runs.model_spec import ModelSpec
from keras_bert.runs.output_names import MATCHES, PREDICTIONS, VECTORS
from keras_bert.scoring.metrics import Scores
from keras_bert.text.strings import to_strings
from keras_bert.training import truncation
from keras_bert.training.strategy import has_several_processes
from keras_bert.workflows import searching
from keras_bert.workflows.fine_tuning import FineTuning
from keras_bert.workflows.searching import Search, TextTable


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
) -> Scores:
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

    for examples in (train, dev):
        if isinstance(examples, ScoredPairs) and len(set(examples.scores)) < 2:
            raise InputError(f"Every pair of {examples.name} has the same score. If they all match, pass --noscored.")
    with job.opened(train, dev, test):
        model = job.load(BertEmbedder, bool(train), **settings)
        if prompt_name not in (None, *model.prompts):
            raise InputError(f"--prompt_name must be one of the model's prompts: {', '.join(model.prompts) or 'none'}.")
        for examples in filter(None, (train, dev)):
            _report_truncation(model, examples)
        if train:
            x, y = (train.texts, train.scores) if isinstance(train, ScoredPairs) else (train.examples, None)
            job.fit(model, x, y, dev)
        results = {}
        if isinstance(dev, Collection) and search.reranker:
            results = job.write_report(model, search.score_reranked(model, dev), dev.name)
        elif dev:
            results = job.write_report(model, model.score(dev), dev.name)
        job.workspace.keep_private()
        if test and search.corpus:
            search.write_matches(model, test, job.workspace.path(MATCHES))
        elif test:
            prompt = model.prompts[prompt_name] if prompt_name else model.search_prompts()[1]
            searching.write_vectors(model, test, prompt, job.workspace.path(VECTORS))
            searching.write_vector_rows(test, job.workspace.path(PREDICTIONS))
        return results


def _report_truncation(model: BertEmbedder, examples: SearchData) -> None:
    if isinstance(examples, ScoredPairs):
        truncation.report_file(model, examples.texts, examples.name)
        return
    columns = {"queries": examples.queries, "passages": examples.passages}
    for (role, column), prompt in zip(columns.items(), model.search_prompts(), strict=True):
        truncation.report_file(model, prompt + to_strings(column), f"{examples.name}, {role}")
