"""Fine-tune and score a sentence embedder, write a table's vectors, or search a table."""

from keras_bert.cli import console, flags
from keras_bert.datafiles.columns import Columns
from keras_bert.datafiles.examples import open_passages
from keras_bert.datafiles.search_files import PairColumns, read_search_file
from keras_bert.errors import InputError
from keras_bert.layers.pooling import POOLINGS
from keras_bert.workflows.embedding import load_reranker, run_embedder
from keras_bert.workflows.searching import Search

_SPLITS = {"train": ("train",), "eval": ("dev", "test")}
_NEEDS = {
    "rerank_top_k": "reranker",
    "top_k": "corpus_file",
    "corpus_column": "corpus_file",
    "corpus_file": "do_predict",
    "prompt_name": "do_predict",
}


def define(f: flags.Flags) -> None:
    flags.fine_tuning(f, *_SPLITS, "predict")
    for name in ("eval_batch_size", "predict_batch_size"):
        f.values[name].help = "Ignored: texts are batched by their token count."
    f.text("text_column", "The column of the query, by its name or its number from 0. Guessed where obvious.")
    f.text("text_b_column", "The column of the passage that answers it, or of a pair's second text.")
    f.text("negative_column", "Columns of hard negatives, separated by commas. By default those named negative.")
    f.text("label_column", "The column of scores, which are higher for pairs that are more alike.")
    f.text("match_value", "The label of the pairs that match, such as entailment. The others do not.")
    f.switch("scored", "Whether the pairs have scores. --noscored takes every row as a match.", None)
    flags.header(f)
    f.choice("pooling", "By default the model's own, or else mean.", POOLINGS)
    f.switch("normalize", "Give vectors of length 1. By default, as the model does.", None)
    f.text("query_prompt", "A text to put before each query. The model keeps it as the prompt `query`.")
    f.text("document_prompt", "The same for passages, kept as `document`.")
    f.text("matryoshka_dims", "Shorter vector lengths to train too, separated by commas.")
    f.real("scale", "What the loss multiplies similarities by: 20 for cosines, and 1 for dot products.", low=1e-9)
    f.switch("mine_negatives", "Also train against the passages that the model wrongly ranks high for each query.")
    f.text("prompt_name", "The prompt for the vectors that --do_predict writes. By default that of passages.")
    f.text("corpus_file", "A table to search. --do_predict then writes each query's best rows, and no vectors.")
    f.text("corpus_column", "Its column of text, or several to be joined. By default the text, after any title.")
    f.whole("top_k", "How many rows each query gets.", 10)
    f.text("reranker", "A cross-encoder, which puts the best passages in a new order.")
    f.whole("rerank_top_k", "How many passages it reorders for each query.", 10)


def run(f: flags.Flags) -> None:
    for flag, needed in _NEEDS.items():
        if f.given(flag) and not getattr(f, needed):
            raise InputError(f"--{flag} needs --{needed}.")
    if f.prompt_name and f.corpus_file:
        raise InputError("A search uses the model's prompts for queries and passages. Leave --prompt_name out.")
    paths, job = flags.stage_files(f), flags.read_fine_tuning(f)
    columns, to_predict = Columns(header=f.header, sheet=f.sheet), paths.pop("predict", None)
    test = open_passages(to_predict, f.text_column, columns, "text_column", bool(f.corpus_file)) if to_predict else None
    if test and not f.text_column and f.corpus_file and len(next(test.parts())) > 1:
        raise InputError(f"{test.name} has two columns of text. Name the query's with --text_column.")
    corpus = open_passages(f.corpus_file, f.corpus_column, columns, "corpus_column") if f.corpus_file else None
    examples = {
        stage: read_search_file(path, f.fill(PairColumns), _SPLITS[stage]) for stage, path in paths.items() if path
    }
    prompts = {"query": f.query_prompt, "document": f.document_prompt}
    settings = {
        **{name: getattr(f, name) for name in ("pooling", "normalize", "scale")},
        "matryoshka_dims": flags.whole_numbers("matryoshka_dims", f.matryoshka_dims) or None,
        "prompts": {name: prompt for name, prompt in prompts.items() if prompt is not None},
    }
    train, dev = examples.get("train"), examples.get("eval")
    search = Search(corpus, f.top_k, load_reranker(job, f.reranker) if f.reranker else None, f.rerank_top_k)
    console.print_results(run_embedder(job, train, dev, test, settings, search, f.mine_negatives, f.prompt_name))
