"""These make damaged JSON, and check that a report shows any name as plain text."""

import json
from copy import deepcopy

from bs4 import BeautifulSoup
from hypothesis import strategies as st

HOSTILE = "\x1b[2J[red]<b> \n$x$&lt;"
_SHOWN = r"\x1b[2J[red]<b> \n$x$&lt;"
_ODD = [None, True, -1, 0, 2**32, 10**400, 1.5, float("nan"), "", "32", "\0", "\ud800", HOSTILE]
_ODD += [[], [1], [[1]], [0, 0, 0], ["a", 1, 1], {}, {"a": 1}]


def _list_slots(value):
    """Yield each list or object inside a value, with each of its keys."""
    if isinstance(value, list | dict):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _list_slots(value[key])


@st.composite
def damaged_json(draw, value):
    """Return the value's text, truncated or with one part of it replaced or removed."""
    root, damage = [deepcopy(value)], draw(st.sampled_from(["truncate", "remove", *_ODD]))
    if damage == "truncate":
        return (text := json.dumps(value))[: draw(st.integers(0, len(text) - 1))]
    slots = [*_list_slots(root)]
    parent, key = slots[draw(st.integers(0, len(slots) - 1))]
    if damage == "remove":
        del parent[key]
    else:
        parent[key] = damage
    return "".join(map(json.dumps, root))


def assert_plain(result, times):
    """Check that HOSTILE is shown that many times as it is, on a terminal and in a notebook."""
    printed, page = str(result), BeautifulSoup(result._repr_html_(), "html.parser")
    assert printed.count(_SHOWN) == page.text.count(_SHOWN) == times
    assert "\x1b" not in printed + page.text
    assert {each.name for each in page.find_all()} <= {"div", "table", "tr", "th", "td"}
    assert "mathjax_ignore" in page.div["class"]
