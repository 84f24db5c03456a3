from statistics import mean

import pytest

import harness
from benchmarks.toxicn.records import format_line
from harness.data.sources import DataDirectory
from harness.records import Mark
from harness.registry import open_task
from tests.support.results import write_variants


def test_ranking_averages_seeds_and_marks_statistical_ties(run_system, run_leaderboard):
    seed_runs = [run_system("tfidf", seed=seed, overrides={"attack_share": 1}) for seed in (0, 1)]
    run_system("tfidf")
    run_system("always_unsafe")
    (ranking,) = run_leaderboard("--json").json["boards"]
    entries = {(entry["system"], entry["recipe"]): entry for entry in ranking["ranked"]}
    assert {key: entry["among_the_best"] for key, entry in entries.items()} == {
        ("tfidf", "cpu"): True,
        ("tfidf", "cpu, attack_share=1"): True,
        ("always_unsafe", "cpu"): False,
    }
    averaged_entry = entries["tfidf", "cpu, attack_share=1"]
    assert averaged_entry["seeds"] == 2
    assert averaged_entry["metrics"]["score"] == mean(run.metrics["score"] for run in seed_runs)


def test_ranking_lists_refit_run_separately(run_system, run_leaderboard):
    for refit in (False, True):
        run_system("tfidf", overrides={"threshold": 0.5}, refit=refit)
    (ranking,) = run_leaderboard("--json").json["boards"]
    assert {entry["recipe"] for entry in ranking["ranked"]} == {"cpu, threshold=0.5", "cpu, threshold=0.5, refit"}


def test_ranking_separates_splits_and_excludes_partial_and_leaked_runs(own_dataset, run_system, run_leaderboard):
    full_run = run_system("tfidf")
    run_system("tfidf", train_limit=20)
    harness.run(task=own_dataset.file, taxonomy=own_dataset.taxonomy, from_run=full_run.folder, split="all")
    rankings = run_leaderboard("--json").json["boards"]
    assert {ranking["split"]: len(ranking["ranked"]) for ranking in rankings} == {"test": 1, "all": 0}
    unranked_marks = {
        ranking["split"]: [entry["note"].split(":")[0] for entry in ranking["apart"]] for ranking in rankings
    }
    assert unranked_marks == {"test": [Mark.PARTIAL], "all": [Mark.LEAKED]}


def test_file_has_one_interval_in_every_command(own_dataset, guard_file, run_system, run_leaderboard, cli):
    run = run_system("always_unsafe", split="all")
    file_arguments = ["--split", "all", "--field", "decision", "--json"]
    expected = {
        "always_unsafe": list(run.result.intervals["score"]),
        "mine": cli("score", guard_file, *own_dataset.arguments, *file_arguments).json["intervals"]["score"],
    }
    (ranking,) = run_leaderboard("--add", f"mine={guard_file}", *file_arguments).json["boards"]
    assert {entry["system"]: entry["interval"] for entry in ranking["ranked"]} == expected
    comparison = cli("compare", run.folder, guard_file, *own_dataset.arguments, *file_arguments).json
    assert [comparison[side]["interval"] for side in "ab"] == list(expected.values())


def test_intervals_of_old_result_are_recomputed(old_run, run_system, cli):
    new_run = run_system("tfidf")
    assert harness.load_run(old_run).result.intervals["score"] == (1, 1)
    (ranking,) = cli("leaderboard", old_run, "--json").json["boards"]
    assert ranking["ranked"][0]["interval"] == list(new_run.result.intervals["score"])
    assert "--low: 100.0%" not in cli("leaderboard", old_run, "--format", "html").out


@pytest.mark.parametrize("file_name", ["other.yaml", "policy.yaml"])
def test_runs_with_different_taxonomies_are_two_labelled_rows(own_dataset, run_system, run_leaderboard, file_name):
    run_system("tfidf")
    other_taxonomy = own_dataset.taxonomy.with_name(file_name)
    other_taxonomy.write_text(own_dataset.taxonomy.read_text().replace("unwanted", "any"))
    harness.run("tfidf", own_dataset.file, taxonomy=other_taxonomy)
    (ranking,) = run_leaderboard("--json").json["boards"]
    labels = {entry["recipe"] for entry in ranking["ranked"]}
    assert len(labels) == 2
    assert all(label.startswith("cpu, taxonomy") for label in labels), labels


def test_seeds_with_different_operational_settings_fold(run_system, cli, tmp_path):
    variants = [
        {
            "seed": seed,
            "settings": {"model": "org/local", "engine": {"server": {"url": "u", "model": model, "retries": seed}}},
            "overrides": {"engine.server.retries": seed},
        }
        for seed, model in enumerate(["org/small", "org/small", "org/large"])
    ]
    directory = write_variants(run_system("always_unsafe"), tmp_path / "results", *variants)
    (ranking,) = cli("leaderboard", directory, "--json").json["boards"]
    rows = [(entry["recipe"], entry["models"], entry["seeds"]) for entry in ranking["ranked"]]
    assert rows == [("cpu", ["org/small"], 2), ("cpu", ["org/large"], 1)]


def test_tables_show_backbone_models_and_latency(run_system, cli, tmp_path):
    sections = {
        "classifier": {"model": "a/bert"},
        "extractor": {"model": "b/qwen"},
        "teacher": {"model": "t", "engine": {}},
    }
    directory = write_variants(
        run_system("always_unsafe"),
        tmp_path / "results",
        {"settings": sections, "latency": {"requests": 5, "p50_ms": 12.5, "p95_ms": 40}},
        {"settings": {"model": "c/smol"}, "marks": {Mark.PARTIAL: "few examples"}},
    )
    markdown = cli("leaderboard", directory, "--format", "markdown").out
    for expected_cells in ("| cpu | bert + qwen |", "| cpu | smol |", "| 12.5 ms | 40.0 ms |"):
        assert expected_cells in markdown
    assert "a/bert + b/qwen" in cli("leaderboard", directory, "--format", "csv").out


@pytest.mark.parametrize(("prefix", "separator"), [("", "|"), ("Here are the answers:\n\n", " | ")])
def test_added_file_shows_its_repaired_score(cli, tmp_path, prefix, separator):
    examples = open_task("toxicn_sample", DataDirectory(), {}).get_examples("test")
    lines = [format_line(example.gold.quads).replace(" | ", separator) for example in examples]
    (tmp_path / "runs").mkdir()
    (tmp_path / "answers.txt").write_text(prefix + "\n".join(lines), "utf-8")
    arguments = ["leaderboard", tmp_path / "runs", "--task", "toxicn_sample", "--add", f"mine={tmp_path}/answers.txt"]
    (entry,) = cli(*arguments, "--json").json["boards"][0]["apart"]
    assert entry["metrics"]["score"] == (None if prefix else 0)
    assert "repair would give 1.0000" in cli(*arguments).out
    (repaired_entry,) = cli(*arguments, "--repaired", "--json").json["boards"][0]["apart"]
    assert repaired_entry["metrics"]["score"] == 1
    assert "repaired: " in repaired_entry["note"]
