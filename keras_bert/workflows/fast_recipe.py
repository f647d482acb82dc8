"""The fast recipe for pre-training: other starting weights and other updates, for the same architecture."""

import dataclasses
import math

from keras_bert.config.bert_config import BertConfig
from keras_bert.families.family import family_of
from keras_bert.training.recipe import Plan
from keras_bert.workflows.pretraining import PretrainingJob

RECIPES = ("original", "fast")
_TINY_RATE, _TINY_WIDTH = 1e-3, 128


@dataclasses.dataclass(frozen=True)
class FastRecipe:
    """Each field is the flag of `run_pretraining` that has its name. `dataclasses.replace` takes a part out."""

    learning_rate: float
    num_warmup_steps: int
    decay_proportion: float = 0.5
    optimizer: str = "muon"
    masked_lm_prob: float = 0.3
    dropout: bool = False
    local_start: bool = True
    word_vector_start: bool = True
    frequency_start: bool = True

    @classmethod
    def for_model(cls, config: BertConfig, num_train_steps: int) -> "FastRecipe":
        """An orthogonal update changes a layer's output in proportion to √width, so the rate falls by as much."""
        rate = _TINY_RATE * math.sqrt(_TINY_WIDTH / config.hidden_size)
        has_table = family_of(config.family).design.has_position_table
        return cls(float(f"{rate:.2g}"), num_train_steps // 20, local_start=has_table)

    def apply(self, job: PretrainingJob, plan: Plan) -> tuple[PretrainingJob, Plan]:
        """The same job and plan with this recipe's settings, for `pretrain`."""
        settings = dataclasses.asdict(self)
        masking = {**job.masking_changes, "masked_lm_prob": settings.pop("masked_lm_prob")}
        of_plan = {name: settings.pop(name) for name in list(settings) if hasattr(plan, name)}
        return dataclasses.replace(job, masking_changes=masking, **settings), dataclasses.replace(plan, **of_plan)
