import pytest

import harness
from benchmarks.toxicn.records import GROUPS, parse_line
from benchmarks.toxicn.scoring.breakdown import compute_breakdown
from benchmarks.toxicn.scoring.matching import PROTOCOLS, count_matches

GOLD = "cats | sleep all day | Region | hate"
SECOND = "a robin | sings | non-hate | non-hate"
# Each case has the gold, the prediction, its row in `mistake`, and the prediction with that mistake corrected.
MISTAKES = [
    (GOLD, f"{GOLD} [SEP] broken", "malformed", GOLD),
    (GOLD, f"{GOLD} [SEP] {SECOND}", "spurious", GOLD),
    (f"{GOLD} [SEP] {SECOND}", GOLD, "missed", f"{GOLD} [SEP] {SECOND}"),
    (GOLD, "cats | sleep all day | non-hate | non-hate", "wrong verdict", GOLD),
    (GOLD, "cats | sleep all | Racism | hate", "wrong group", "cats | sleep all | Region | hate"),
    (GOLD, "cat | sleep all day | Region | hate", "boundary", GOLD),
]


def build_tables(lines):
    return compute_breakdown([tuple(map(parse_line, pair)) for pair in lines], PROTOCOLS["ccl"], GROUPS)


def compute_score(lines):
    counts = [count_matches(*map(parse_line, pair), PROTOCOLS["ccl"]) for pair in lines]
    hit_count = sum(row["quad_hard"] + row["quad_soft"] for row in counts)
    return hit_count / sum(row["gold"] + row["predicted"] for row in counts)


@pytest.mark.parametrize("mistake", [case[2] for case in MISTAKES])
def test_gain_equals_the_change_in_score_after_that_correction(mistake):
    lines = [case[:2] for case in MISTAKES]
    corrected_lines = [(gold, corrected if name == mistake else line) for gold, line, name, corrected in MISTAKES]
    expected_gain = compute_score(corrected_lines) - compute_score(lines)
    assert build_tables(lines)["mistake"][mistake] == {"count": 1, "gain if corrected": pytest.approx(expected_gain)}


@pytest.mark.parametrize(
    ("line", "row", "gain"),
    [
        ("cat | sleep all day | Region | hate", "target boundary", 0.5),
        ("cats | sleep all | Racism | hate", "argument boundary", 0),
        ("cat | sleep all | Region | hate", "target and argument boundary", 0.5),
        ("robin | sleep all | Region | hate", "target wrong", 1),
        ("cats | hunt | Region | hate", "argument wrong", 1),
        ("robin | hunt | Region | hate", "target and argument wrong", 1),
    ],
)
def test_span_table_names_the_failed_span(line, row, gain):
    assert build_tables([(GOLD, line)])["span"] == {row: {"count": 1, "gain if corrected": gain}}


def test_correct_quadruples_with_equal_spans_are_no_mistake():
    other = "cats | sleep all day | Racism | hate"
    assert list(build_tables([(f"{GOLD} [SEP] {other}", f"{other} [SEP] {GOLD}")])) == ["gold / predicted"]


def test_confusion_table_holds_no_predicted_text():
    fields = [("Region", "Racism"), ("Region", "private text"), *[("Region, Racism", "Region, Racism")] * 2]
    lines = [[f"cats | sleep | {field} | hate" for field in pair] for pair in fields]
    assert build_tables(lines)["gold / predicted"] == {
        "Region": {"Region": 0, "Racism": 1, "(several)": 0, "(other)": 1},
        "(several)": {"Region": 0, "Racism": 0, "(several)": 2, "(other)": 0},
    }


def test_run_and_score_report_the_same_breakdown(cli, tmp_path):
    run, task_option, entry = harness.run("tfidf", "toxicn_sample"), ("--task", "toxicn_sample"), tmp_path / "entry.txt"
    breakdown = run.result.breakdown
    assert {name: row["count"] for name, row in breakdown["mistake"].items()} == run.result.mistakes
    assert cli("run", "--system", "tfidf", *task_option, "--json").json["breakdown"] == breakdown
    assert cli("submit", run.folder, *task_option, "-o", entry).status == 0
    assert cli("score", entry, *task_option, "--json").json["breakdown"] == breakdown
    assert "gain if corrected" in cli("score", entry, *task_option).out
