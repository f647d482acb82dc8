"""Finding which kind of model a source holds."""

import logging

from keras_bert import files, sources
from keras_bert.checkpoints.reading import StoredModel
from keras_bert.errors import InputError
from keras_bert.models.embedder import BertEmbedder
from keras_bert.models.pretrained import Claim, Pretrained, surest_class

logger = logging.getLogger(__name__)


def model_class(source: files.StrPath | sources.Source) -> type[Pretrained]:
    """The class whose head the source has. A user's own task is found once the module that defines it is imported."""
    found = sources.resolve(source)
    if not found.tf1_prefix:
        found.config()  # Refuses a model that is not BERT before its weights are fetched.
    stored = StoredModel.open(found)
    cls = surest_class(stored)
    is_bare = cls.claim(stored.renamed(cls.OTHER_TENSOR_NAMES)) is Claim.ENCODER
    if is_bare and stored.is_ours and cls.ARCHITECTURE not in stored.architectures:
        raise InputError(
            f"{found.name} holds a {', '.join(stored.architectures)}, a task that this package does not define. "
            "Open it in Python with that class's from_pretrained."
        )
    return BertEmbedder if is_bare and _has_modules(found) else cls


def _has_modules(source: sources.Source) -> bool:
    """An embedder's weights are a bare encoder's. Only a further file tells them apart."""
    try:
        return source.find(sources.MODULES) is not None
    except sources.UnreachableHubError:
        logger.warning("The Hub does not say whether %s is a sentence embedder. It is read as an encoder.", source.name)
        return False
