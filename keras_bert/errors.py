"""The error for mistakes that a user can put right."""

import re


class InputError(ValueError):
    """A file, flag or argument cannot be used. The message names it and says what to do.

    >>> kb.BertConfig(hidden_size=100)
    Traceback (most recent call last):
    keras_bert.errors.InputError: hidden_size (100) must be a multiple of num_attention_heads (12).
    """


class OutputExistsError(InputError):
    """Writing would replace something of the user's."""


def check_format_version(found: object, supported: int, path: str) -> None:
    """Refuses a file that a later release wrote in a format this one does not know."""
    if not isinstance(found, int):
        raise InputError(f"{path} has no format version, so keras_bert did not write it. Choose another folder.")
    if found > supported:
        raise InputError(
            f"{path} has format version {found}, and this release reads up to {supported}. Upgrade keras_bert."
        )


def cause_in(message: str) -> str:
    """The line of a TensorFlow error that says what went wrong. In a graph it follows the stack of the op concerned."""
    lines = (re.sub(r"^\s*\(\d+\) [A-Z_]+:\s*", "", line) for line in message.strip().splitlines())
    headings = "Graph execution error", "Detected at node", "Node: "
    causes = (
        line for line in lines if line[:1].strip() and not line.startswith(headings) and "root error(s)" not in line
    )
    return re.sub(r"^\{\{function_node .*?\}\} ", "", next(causes, "TensorFlow gave no cause."))[:400]
