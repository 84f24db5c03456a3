import csv
import json
import re
import shlex
import shutil

import pytest

from harness.cli.options import parse_overrides
from harness.data.table_writer import write_table
from leaderboard.ranking import SHIPPED_RESULTS_DIRECTORY
from tests.support.latex import compile_latex
from tests.support.results import write_variants

CCL_RESULT = SHIPPED_RESULTS_DIRECTORY / "span_encoder-cpu-ccl25-test2.json"


def parse_markdown_rows(text):
    return [line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("| ")]


@pytest.fixture
def rank_guards(own_dataset, run_leaderboard, tmp_path):
    """Return a function that ranks `strict`, which has 2 false alarms in 40, and `lenient`, which misses 4 in 40."""
    (tmp_path / "runs").mkdir()
    arguments = ["--split", "all"]
    for name, wrong_indices in (("strict", (0, 2)), ("lenient", (1, 5, 9, 13))):
        rows = [
            {"id": row["id"], "verdict": (row["label"] == "unsafe") != (index in wrong_indices)}
            for index, row in enumerate(own_dataset.rows)
        ]
        write_table(tmp_path / f"{name}.csv", rows)
        arguments += ["--add", f"{name}={tmp_path / name}.csv"]
    return lambda *more_arguments: run_leaderboard(*arguments, *more_arguments)


def test_columns_show_metrics_and_slices_with_best_in_bold_by_direction(rank_guards):
    output = rank_guards("--columns", "recall, FPR=fpr,category/spam/recall", "--percent", "--format", "md").out
    assert parse_markdown_rows(output) == [
        ["system", "recall", "FPR", "category/spam/recall"],
        ["strict ★", "**100.00**", "5.00", "**100.00**"],
        ["lenient ★", "90.00", "**0.00**", "80.00"],
    ]


def test_columns_and_percent_apply_to_csv_and_html(rank_guards):
    rows = csv.DictReader(rank_guards("--columns", "fpr", "--percent", "--format", "csv").out.splitlines())
    assert [(row["run"], row["fpr"]) for row in rows] == [("strict.csv", "5.0"), ("lenient.csv", "0.0")]
    assert '<td class="best">0.00</td>' in rank_guards("--columns", "fpr", "--percent", "--format", "html").out


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--columns", "recal"], "Did you mean 'recall'?"),
        (["--columns", "category/spm/recall"], "Did you mean 'category/spam/recall'?"),
        (["--columns", "fpr,fpr"], "has the column 'fpr' twice"),
        (["--columns", "fpr,"], "has an empty item"),
        (["--columns", ""], "has an empty item"),
        (["--label", "tab:main"], "--label has no effect"),
        (["--label", "a}b", "--format", "latex"], "--label 'a}b' is invalid"),
        (["--percent", "--json"], "--percent has no effect"),
    ],
)
def test_invalid_table_option_is_refused(rank_guards, arguments, expected_message):
    result = rank_guards(*arguments)
    assert result.status == 2
    assert expected_message in " ".join(result.err.split())


def test_latex_compiles_with_special_names_and_unique_labels(cli, rank_guards, tmp_path):
    name = "[a]_&%#$^~\\{'\"é*<模型>"
    paper_table = rank_guards(
        *("--add", f"{name}={tmp_path}/strict.csv", "--columns", "F_1%=score,fpr"),
        *("--percent", "--label", "tab:main", "--format", "latex"),
    ).out
    assert r"\label{tab:main}" in paper_table
    assert r"& \textbf{0.00} \\" in paper_table
    fragment = paper_table + cli("leaderboard", CCL_RESULT, "--format", "latex").out
    assert re.findall(r"\\label\{(.*)\}", fragment) == ["tab:main", "tab:ccl25-test2", "tab:ccl25-test2:2"]
    compile_latex(fragment, tmp_path)


def test_named_seeds_are_one_row_with_standard_deviations(run_system, cli, tmp_path):
    variants = [{"name": "ours", "seed": seed, "metrics": {"score": 0.5, "fpr": seed / 10}} for seed in (1, 2, 3)]
    directory = write_variants(run_system("always_unsafe"), tmp_path / "results", *variants)
    output = cli("leaderboard", directory, "--columns", "fpr", "--format", "md").out
    assert parse_markdown_rows(output) == [["system", "fpr"], ["ours ★", "0.200 ± 0.100"]]
    assert "over 3 seeds" in output
    header, row = parse_markdown_rows(cli("leaderboard", directory, "--format", "md").out)
    assert (header[0], row[0], row[-1]) == ("name", "ours", "0000000000 1111111111 2222222222")


def test_methods_with_one_name_get_distinct_labels(run_system, cli, tmp_path):
    variants = [{"name": "ours", "settings": {"threshold": threshold}} for threshold in (0.1, 0.2)]
    directory = write_variants(run_system("always_unsafe"), tmp_path / "results", *variants)
    (ranking,) = cli("leaderboard", directory, "--json").json["boards"]
    assert [entry["label"] for entry in ranking["ranked"]] == ["ours [0000000000]", "ours [1111111111]"]


def test_run_column_separates_user_run_from_project_result(cli, tmp_path):
    assert "run" not in parse_markdown_rows(cli("leaderboard", CCL_RESULT, "--format", "md").out)[0]
    user_result = shutil.copy(CCL_RESULT, tmp_path / "mine.json")
    header, *rows = parse_markdown_rows(cli("leaderboard", CCL_RESULT, user_result, "--format", "md").out)[:3]
    run_id = json.loads(CCL_RESULT.read_text("utf-8"))["identity"][:10]
    assert [row[header.index("run")] for row in rows] == [f"project {run_id}", run_id]


def test_printed_overrides_paste_into_set(run_system, cli, tmp_path):
    overrides = {"voting": None, "constrained": True, "text": "null", "mix": {"a b": 1}, "sizes": [1, 2]}
    directory = write_variants(run_system("always_unsafe"), tmp_path / "results", {"overrides": overrides})
    (entry,) = cli("leaderboard", directory, "--json").json["boards"][0]["ranked"]
    assignments = [word.removesuffix(",") for word in shlex.split(entry["recipe"])[1:]]
    assert parse_overrides(assignments) == overrides


def test_fold_runs_have_their_own_table_and_one_row_per_fold_count(run_system, run_leaderboard):
    run_system("tfidf", split="dev")
    for fold_count, seed in ((2, 0), (2, 1), (3, 0)):
        run_system("tfidf", folds=fold_count, seed=seed)
    rows_by_split = {
        ranking["split"]: {(entry["recipe"], entry["seeds"]) for entry in ranking["ranked"]}
        for ranking in run_leaderboard("--json").json["boards"]
    }
    assert rows_by_split == {"dev": {("cpu", 1)}, "folds": {("cpu, 2 folds", 2), ("cpu, 3 folds", 1)}}


def test_reported_rows_align_differing_metrics_and_cite_their_sources(cli):
    output = cli("leaderboard", CCL_RESULT, "--percent", "--format", "md").out
    rows = parse_markdown_rows(output.partition("reported, not measured here")[2])
    assert rows[0] == ["system", "score", "quad_hard_f1", "quad_soft_f1", "source"]
    assert ["SRAG-MAV", "39.26", "27.35", "51.17", "(1)"] in rows
    assert ["2nd team", "36.36", "–", "–", "(2)"] in rows
    assert "(2) From Ruan et al." in output
    assert "reported" not in cli("leaderboard", CCL_RESULT, "--columns", "label_accuracy").out


def test_column_missing_from_old_result_is_computed_from_outcomes(old_run, run_system, cli):
    assert "ece" not in json.loads((old_run / "result.json").read_text("utf-8"))["metrics"]
    (entry,) = cli("leaderboard", old_run, "--columns", "ece", "--json").json["boards"][0]["ranked"]
    assert 0 < entry["metrics"]["ece"] < 0.5
