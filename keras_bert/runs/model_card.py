"""The README.md of a trained folder, as a model card in the Hub's format. It has none of the user's texts or paths."""

import hashlib
import json
import re
from collections.abc import Mapping

from keras_bert.models.task import BertTask
from keras_bert.runs.workspace import Workspace
from keras_bert.storage import files

CARD = "README.md"
_SEAL = "<!-- keras_bert rewrites this card for as long as nobody edits it: {} -->\n"
_RECIPE = ("recipe", "head_start", "learning_rate", "num_train_steps", "train_batch_size", "max_seq_length")


def _sealed(text: str) -> str:
    return text + _SEAL.format(hashlib.sha256(text.encode()).hexdigest()[:12])


def _as_code(value: object) -> str:
    """Indented, so that no label can end the block and be read as markup."""
    return re.sub("(?m)^", "    ", json.dumps(value, indent=2, ensure_ascii=False)) + "\n"


def write(workspace: Workspace, model: BertTask, scores: Mapping[str, float]) -> None:
    """A README.md that is not as this function left it is the user's, and stays."""
    path, record, description = workspace.path(CARD), workspace.record, model.description()
    if not workspace.is_chief:
        return
    if files.gfile.exists(path):
        with files.open_bytes(path) as stream:
            earlier = stream.read().decode(errors="replace")
        if earlier != _sealed(earlier[: -len(_sealed(""))]):
            return
    identity = record["identity"] if record else {}
    is_from_hub = record.get("commit") if record else model.load_report and model.load_report.commit
    source = identity.get("init_checkpoint", workspace.flags.get("init_checkpoint")) if is_from_hub else None
    lines = [
        "---",
        *([f"base_model: {json.dumps(source)}"] if source else []),
        "library_name: keras\ntags: [bert, keras_bert]\n---\n",
        f"# {description['model']}\n",
        f"Made with keras_bert from {f'`{source}`' if source else 'a local model'}.\n",
        "```python\nimport keras_bert as kb\n",
        f"model = kb.{description['model']}.from_pretrained(folder_or_hub_name)\nmodel.{model.USAGE}\n```\n",
    ]
    recipe = {name: identity[name] for name in _RECIPE if name in identity}
    for title, value in {"Labels": description.get("label_names"), "Recipe": recipe, "Scores": dict(scores)}.items():
        lines += [f"## {title}\n", _as_code(value)] if value else []
    files.write_text(path, _sealed("\n".join([*lines, ""])))
