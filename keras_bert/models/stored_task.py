"""How a task is stored: its settings and its heads, in a model folder and in a `.keras` file."""

import hashlib
from typing import Any, ClassVar, Self

import keras

from keras_bert.checkpoints.bindings import Binding, Role, bindings_of
from keras_bert.checkpoints.reading import StoredModel
from keras_bert.errors import InputError, check_format_version
from keras_bert.models.pretrained import Pretrained
from keras_bert.models.settings import Settings, are_other_names, as_json

KERAS_FORMAT_VERSION = 2  # Of a task's configuration in a `.keras` file.


class StoredTask(Pretrained):
    PREDICTION_SETTINGS: ClassVar[tuple[str, ...]] = ()  # Those that training does not depend on.
    _digest_when_made: str

    def has_new_head(self) -> bool:
        """Whether the head's weights are still those that it was made with, however others might have got there."""
        return self._head_digest() == self._digest_when_made

    def _head_digest(self) -> str:
        values = (binding.variable.numpy().tobytes() for binding in bindings_of(self.heads(), Role.HEAD))
        return hashlib.sha256(b"".join(values)).hexdigest()

    def copy(self, *args: Any, **changes: Any) -> Self:
        model = super().copy(*args, **changes)
        if self.has_new_head():
            model._digest_when_made = model._head_digest()
        return model

    def bindings(self) -> list[Binding]:
        return self.encoder.bindings() + bindings_of(self.heads(), Role.HEAD)

    def settings(self) -> Settings:
        if missing := [name for name in self.setting_names() if not hasattr(self, name)]:
            raise InputError(
                f"{type(self).__name__} takes {missing[0]} but has no attribute of that name, so it cannot be stored."
            )
        return {name: as_json(name, getattr(self, name)) for name in self.setting_names()}

    def training_settings(self) -> Settings:
        """Those that a resumed run must keep."""
        names = [name for name in self.setting_names() if name not in self.PREDICTION_SETTINGS]
        return {name: as_json(name, getattr(self, name)) for name in names}

    def served_lengths(self, max_seq_length: int | None) -> tuple[int, int]:
        length = max_seq_length or self.max_seq_length
        return length, length

    @classmethod
    def _adopt_head(cls, stored: StoredModel, given: Settings) -> Settings | None:
        if unknown := [name for name in stored.settings if name not in cls.setting_names()]:
            raise InputError(f"{stored.name} stores the setting {unknown[0]}, which {cls.__name__} does not take.")
        for name, value in given.items():
            if are_other_names(value, known := stored.settings.get(name)):
                raise InputError(
                    f"The heads of {stored.name} were trained with {name}={known}. Leave {name} out, or for new heads "
                    f"call {cls.__name__}(kb.BertEncoder.from_pretrained(source), ...)."
                )
        return stored.settings

    @classmethod
    def _published_length(cls, stored: StoredModel) -> Settings:
        """For a task that cuts text off: a head that Transformers saved reads as far as it does there."""
        if stored.is_ours or not stored.config:
            return {}
        return {"max_seq_length": min(stored.source.max_length() or stored.positions, stored.positions)}

    @classmethod
    def _upgrade_settings(cls, settings: Settings, version: int) -> Settings:
        """Settings from a `.keras` file of an earlier format version, as today's constructor takes them."""
        return settings

    def get_config(self) -> dict[str, Any]:
        return {
            "format_version": KERAS_FORMAT_VERSION,
            "name": self.name,
            "dtype": self.dtype_policy.name,
            "config": keras.saving.serialize_keras_object(self.encoder),
            **self.settings(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        settings = dict(config)
        version = settings.pop("format_version", 1)
        check_format_version(version, KERAS_FORMAT_VERSION, "The .keras file")
        encoder = keras.saving.deserialize_keras_object(settings.pop("config"))
        return cls(encoder, **cls._upgrade_settings(settings, version))
