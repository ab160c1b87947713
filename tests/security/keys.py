"""Key files, in which a key's secret follows from its name."""

import json


def secret(name):
    return f"{name}-0123456789abcdef"


def bearer(name):
    return {"authorization": f"Bearer {secret(name)}"} if name else {}


def _toml(value):
    return json.dumps(value, separators=(", ", " = "))


def write(path, **keys):
    """Replaces the file whole, with each key's fields."""
    lines = ["[keys]"]
    for name, fields in keys.items():
        fields = {"secret": secret(name), **fields}
        lines += [f"[keys.{name}]", *(f"{field} = {_toml(value)}" for field, value in fields.items())]
    draft = path.with_suffix(".new")
    draft.write_text("\n".join(lines))
    draft.replace(path)
    return path
