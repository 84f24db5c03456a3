import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import harness
from benchmarks.toxicn.formats.repair import repair_answer
from benchmarks.toxicn.formats.validation import find_line_defects
from benchmarks.toxicn.modeling.finalization import build_fallback_quad, finalize_quads
from benchmarks.toxicn.modeling.targets import GroupOrder
from benchmarks.toxicn.records import GROUPS, Quad, format_line, parse_line
from benchmarks.toxicn.scoring.matching import PROTOCOLS, count_matches
from harness.records import Input

VALID_LINE = "外地人 | 不守规矩 | Region, Sexism | hate [END]"


@pytest.mark.parametrize(
    ("text", "change"),
    [
        ("外地人|不守规矩|Region, Sexism|hate[END]", "spacing"),
        (VALID_LINE.replace(" | ", "｜"), "full-width bars"),
        (VALID_LINE.replace(", ", "，"), "separators between groups"),
        (VALID_LINE.replace(" [END]", ""), "missing [END]"),
        (VALID_LINE.replace("[END]", "[SEP] [END]"), "dangling [SEP]"),
        (VALID_LINE.replace("Region", "REGION"), "label case or spelling"),
        ("外地人 | 不守规矩 | 地域, 性别 | 仇恨 [END]", "labels in Chinese"),
        ("外地人 | 不守规矩 | hate | Region, Sexism [END]", "group and hateful swapped"),
        (VALID_LINE.replace(" | hate", ""), "missing hateful"),
        (VALID_LINE.replace("[END]", "[SEP] ") + VALID_LINE, "duplicates"),
        (f"```text\n{VALID_LINE}\n```", "code fences"),
        (f"答案如下：\n{VALID_LINE}\n以上。", "prose round the answer"),
        (f"<think>甲 | 乙</think>{VALID_LINE}", "reasoning block"),
        (f"{VALID_LINE}<|im_end|>", "end token"),
        (f"{VALID_LINE}</s><pad><pad>", "end token"),
        (f"211\t{VALID_LINE}", "own id as a prefix"),
    ],
)
def test_repair_fixes_and_reports_each_error_type(text, change):
    repaired = repair_answer(text, "211")
    assert repaired.text == VALID_LINE
    assert repaired.changes == {change}


@pytest.mark.parametrize(
    ("text", "post_text"),
    [
        ("985 学生 | 很忙 | non-hate | non-hate [END]", ""),
        ("211 | 很忙 | non-hate | non-hate [END]", ""),
        ("211 学生 | 很忙 | non-hate | non-hate [END]", "211 学生很忙"),
        ("他 | 很忙:-| | non-hate | non-hate [END]", ""),
        ("他 | 很忙 | Region | non-hate [END]", ""),
        ("他 | 很忙 | Busy | hate [END]", ""),
    ],
)
def test_repair_preserves_ambiguous_input(text, post_text):
    assert repair_answer(text, "211", post_text).text == text


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("body shape", "Body shape"),
        ("Race/Ethnicity，AGE", "Race/Ethnicity, Age"),
        ("Age / Body shape", "Age, Body shape"),
        ("其他", "其他"),
        ("sexism", "sexism"),
        ("Body", "Body"),
    ],
)
def test_repair_spells_labels_as_task_groups(field, expected):
    groups = ("Age", "Body shape", "Race/Ethnicity", "其他")
    assert repair_answer(f"a | b | {field} | hate [END]", groups=groups).answer.quads[0].group == expected


def test_repair_keeps_end_token_that_post_contains():
    line = "</s> | is a tag | non-hate | non-hate [END]"
    assert repair_answer(line, post_text="</s> is a tag").text == line


SPANS = st.text("甲乙a1，, ｜.", min_size=1, max_size=6).map(str.strip).filter(bool)
GROUP_FIELDS = st.just("non-hate") | st.lists(st.sampled_from(GROUPS), min_size=1, unique=True).map(", ".join)
FRAGMENTS = ["甲", "7", "7 ", " ", "|", " | ", "｜", "[SEP]", "[END]", "[end]", "\n", "```", "`", "hate", "non-hate"]
NOISY_TEXTS = st.lists(
    st.sampled_from([*FRAGMENTS, "Region", "种族", "，", "null", "</think>", "甲 | 乙 | ", "\u2028"]), max_size=16
).map("".join)


@given(st.lists(st.builds(Quad.from_group, SPANS, SPANS, GROUP_FIELDS), min_size=1, max_size=3, unique=True))
def test_repair_preserves_valid_line(quads):
    line = format_line(tuple(quads))
    repaired = repair_answer(line, "7")
    assert repaired.text == line
    assert repaired.changes == frozenset()


@given(NOISY_TEXTS)
def test_repair_is_idempotent(text):
    repaired_text = repair_answer(text, "7").text
    assert repair_answer(repaired_text, "7").text == repaired_text
    assert "\n" not in repaired_text


@given(NOISY_TEXTS, NOISY_TEXTS)
def test_finalize_quads_with_fallback_always_yields_valid_line(text, post_text):
    post = Input("7", post_text)
    quads, _ = finalize_quads(repair_answer(text, post.id, post.text).answer, post, GroupOrder([]), GROUPS)
    assert find_line_defects(format_line(quads or (build_fallback_quad(post),)), post, GROUPS) == []


def test_repair_reaches_known_scores_and_never_lowers_score(participant_files):
    min_scores = {"id_prefixes.txt": 0.252, "sorted_by_id.txt": 0.0875, "no_spaces.json": 0.282}
    for name, entry in json.loads((participant_files / "expected.json").read_text()).items():
        if name != "too_short.txt":
            scores = harness.score(participant_files / name, entry["task"], entry["split"])
            assert scores.repaired["score"] >= max(scores.metrics["score"] or 0, min_scores.get(name, 0.01)), name


@pytest.mark.parametrize("repeated_text", ["哈", "a | b | ", "[SEP] ", "`", "甲 | 乙 | Region | hate [SEP] "])
def test_repair_and_scoring_handle_degenerate_repetition(repeated_text):
    gold = parse_line("甲 | 哈哈哈 | Region | hate [END]")
    answer = repair_answer(f"甲 | {repeated_text * (10_000 // len(repeated_text))} | Region | hate").answer
    assert count_matches(gold, answer, PROTOCOLS["state"])["quad_soft"] == 0
