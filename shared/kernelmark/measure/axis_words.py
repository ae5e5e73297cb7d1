"""An axis's name in a sentence. Ours are singular, as "row" is. A user's may be "rows", "num_heads" or "M"."""

import re

_PLURALS = {"query": "queries", "entry": "entries", "index": "indices", "matrix": "matrices", "class": "classes"}
_PLURALS |= {name: f"{name}es" for name in ("batch", "patch")}
_PLURALS |= {name: f"{name}s" for name in ("row", "column", "head", "key", "sequence", "step", "token", "channel")}
_SINGULARS = {many: one for one, many in _PLURALS.items()}

# The noun is the last word. A repeated name is followed by its position, as in "rows (axis 0)".
_NAME = re.compile(r"(?:n_|num_)?(?P<before>.*?_?)(?P<noun>[^_ ]*)(?P<after>| \(axis \d+\))", re.DOTALL)
_REGULAR_PLURAL = re.compile(r"[a-z]{2,}([^aiouse]|[^is]e)s")  # and not "bias", "axis", "pos" or "series"


def _forms(name: str) -> tuple[str, str] | None:
    """The singular and the plural, where the name is known to be a noun."""
    parts = _NAME.fullmatch(name)
    assert parts
    noun = parts["noun"]
    if noun in _PLURALS:
        one, many = noun, _PLURALS[noun]
    elif noun in _SINGULARS or _REGULAR_PLURAL.fullmatch(noun):
        one, many = _SINGULARS.get(noun, noun[:-1]), noun
    else:
        return None
    return f"{parts['before']}{one}{parts['after']}", f"{parts['before']}{many}{parts['after']}"


def before_index(name: str) -> str:
    """As in "row 3" and "M 3"."""
    return forms[0] if (forms := _forms(name)) else name


def before_indices(name: str) -> str:
    """As in "rows 3–5" and "M 3–5"."""
    return forms[1] if (forms := _forms(name)) else name


def singular(name: str) -> str:
    """As in "each row" and "each index of M"."""
    return forms[0] if (forms := _forms(name)) else f"index of {name}"


def plural(name: str) -> str:
    """As in "8 rows" and "8 indices of M"."""
    return forms[1] if (forms := _forms(name)) else f"indices of {name}"


def whole(name: str) -> str:
    return f"all {forms[1]}" if (forms := _forms(name)) else f"all of {name}"
