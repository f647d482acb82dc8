"""A user's own list of labels: names with commas between them, or a file of names and descriptions."""

from keras_bert.datafiles.columns import texts_in
from keras_bert.datafiles.label_cells import label_key, label_name
from keras_bert.datafiles.tables.formats import open_table
from keras_bert.datafiles.tables.grid import Header
from keras_bert.errors import InputError
from keras_bert.storage import files

_NAME_COLUMNS = ("name", "label", "class", "category")


def read_label_names(value: str) -> dict[str, str]:
    """Each name with its description, which may be empty."""
    if not files.gfile.exists(value):
        if "," not in value:
            raise InputError(f"--label_names={value} is neither a file nor a list of names with commas between them.")
        rows = [(name, "") for name in files.split_list(value)]
    elif files.suffix(value) == ".txt":
        rows = [(line, "") for line in files.read_text(value).splitlines() if line.strip() and line[:3] != "```"]
    else:
        table = open_table(value, Header([*_NAME_COLUMNS, "description"])).read()
        if (column := next(filter(None, map(table.find, _NAME_COLUMNS)), None)) is None:
            raise InputError(f"{value} needs the column `name`, and may have `description`. It has: {table.listing()}.")
        rows = list(zip(texts_in(table, column), texts_in(table, "description"), strict=True))
    names = {label_name(name): description.strip() for name, description in rows}
    if len({label_key(name) for name in names if name}) != len(rows) or len(rows) < 2:
        raise InputError(f"--label_names={value:.200} must give two or more names, none of them empty or repeated.")
    return names
