"""The files of a model folder."""

FORMAT_VERSION = 2  # Of our own settings in `config.json`.
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
VOCAB = "vocab.txt"
TOKENIZER_CONFIG = "tokenizer_config.json"
TF1_CONFIG = "bert_config.json"
PEFT_CONFIG = "adapter_config.json"
RUN = "run.json"
MODULES = "modules.json"  # It makes the folder one of sentence-transformers.
TOKENIZER = "tokenizer.json"
# What older releases of Transformers wrote in its place, or beside it.
SPECIAL_TOKENS, ADDED_TOKENS = "special_tokens_map.json", "added_tokens.json"
BPE_VOCAB, BPE_MERGES, SENTENCEPIECE = "vocab.json", "merges.txt", ("sentencepiece.bpe.model", "spm.model")
TOKENIZER_FILES = (TOKENIZER_CONFIG, TOKENIZER, VOCAB)  # Those that we write. They prevail over the older ones.
