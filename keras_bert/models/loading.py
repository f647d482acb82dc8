"""Finding which kind of model a source holds."""

from keras_bert.checkpoints.reading import StoredModel
from keras_bert.errors import InputError
from keras_bert.models.embedder import BertEmbedder
from keras_bert.models.pretrained import Claim, Pretrained, surest_class
from keras_bert.models.sentence_modules import is_our_embedder
from keras_bert.sources import file_names
from keras_bert.sources.source import resolve
from keras_bert.storage import files


def model_class(source: files.StrPath | StoredModel) -> type[Pretrained]:
    """The class whose head the source has. A user's own task is found once it is registered with Keras."""
    stored = source if isinstance(source, StoredModel) else StoredModel.open(resolve(source))
    cls = surest_class(stored)
    is_bare = cls.claim(stored.renamed(cls.OTHER_TENSOR_NAMES)) is Claim.ENCODER
    if is_bare and stored.is_ours and cls.ARCHITECTURE not in stored.architectures:
        raise InputError(
            f"{stored.name} holds a {', '.join(stored.architectures)}, a task that this package does not define. "
            "Open it in Python with that class's from_pretrained."
        )
    is_embedder = is_bare and (is_our_embedder(stored.source) or stored.source.find(file_names.MODULES))
    return BertEmbedder if is_embedder else cls
