"""The other names that TF1 checkpoints and older Hub files give to tensors."""

import re

_NOT_WEIGHTS = re.compile(
    r"(^|/)(global_step|adam_m|adam_v|AdamWeightDecayOptimizer(_1)?|beta[12]_power)$"
    r"|embeddings\.(position|token_type)_ids$"
)
_TF1_SPELLINGS = [
    (r"layer_(\d+)", r"layer/\1"),
    (r"_embeddings$", "_embeddings/weight"),
    (r"/(kernel|output_weights)$", "/weight"),
    (r"/output_bias$", "/bias"),
    (r"/", "."),
]
_OLDER_SPELLINGS = [
    (r"^bert\.", ""),
    (r"LayerNorm\.gamma$", "LayerNorm.weight"),
    (r"LayerNorm\.beta$", "LayerNorm.bias"),
]


def canonical_name(stored: str) -> str | None:
    """Our name for a tensor in a Hub or TF1 checkpoint, or None if it is no weight."""
    if _NOT_WEIGHTS.search(stored):
        return None
    for pattern, replacement in (_TF1_SPELLINGS if "/" in stored else []) + _OLDER_SPELLINGS:
        stored = re.sub(pattern, replacement, stored)
    return stored
