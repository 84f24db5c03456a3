import shlex

from hypothesis import example, given
from hypothesis import strategies as st

from harness.cli.options import parse_overrides
from harness.config.assignments import format_assignment, format_assignments

_SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
_VALUES = st.recursive(_SCALARS, lambda items: st.lists(items) | st.dictionaries(st.text(), items), max_leaves=4)


@given(_VALUES)
@example(1e-5)
@example("null")
@example("---")
@example("it's $HOME\n#1")
def test_formatted_assignment_parses_to_the_same_value(value):
    text = format_assignment("key", value)
    assert parse_overrides(shlex.split(text)) == {"key": value}
    assert text.splitlines() == [text]


def test_common_values_need_no_quotes():
    overrides = {"rl": None, "lexicon": False, "model": "Qwen/Qwen3-8B", "threshold": "fpr@0.05"}
    assert format_assignments(overrides) == ["rl=null", "lexicon=false", "model=Qwen/Qwen3-8B", "threshold=fpr@0.05"]
