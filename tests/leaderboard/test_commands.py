import pytest


def test_leaderboard_rejects_markdown_file_without_markers(run_system, run_leaderboard, tmp_path):
    run_system("always_unsafe")
    path = tmp_path / "page.md"
    path.write_text("Prefix\n")
    assert run_leaderboard("-o", path).status == 2
    assert path.read_text() == "Prefix\n"


def test_leaderboard_replaces_only_marked_section(run_system, run_leaderboard, tmp_path):
    run_system("always_unsafe")
    prefix, suffix = "Prefix\n<!-- leaderboard -->\n", "<!-- /leaderboard -->\nSuffix\n"
    path = tmp_path / "page.md"
    path.write_text(f"{prefix}stale\n{suffix}")
    assert run_leaderboard("-o", path).status == 0
    tables = run_leaderboard("--format", "md").out
    assert "always_unsafe" in tables
    assert path.read_text("utf-8") == prefix + tables + suffix


@pytest.mark.parametrize("assignment", ["score", "score=", "=0.1", "score=high", "score=1", "score=-0.1", "score=nan"])
def test_check_rejects_invalid_watch_value(cli, tmp_path, assignment):
    result = cli("check", tmp_path, "--baseline", tmp_path / "baseline.json", "--watch", assignment)
    assert result.status == 2
    assert "--watch" in result.err
    assert assignment in result.err


def test_leaderboard_refuses_task_option_that_no_run_has(run_system, run_leaderboard):
    run_system("always_unsafe")
    result = run_leaderboard("--judge", "prompt")
    assert result.status == 2
    assert "--judge has no effect" in result.err


def test_commands_do_not_overwrite_their_inputs(own_dataset, guard_file, run_system, cli, tmp_path):
    run_directory, baseline_path = run_system("always_unsafe").folder, tmp_path / "b.json"
    assert cli("check", run_directory, "--baseline", baseline_path, "--update").status == 0
    leaderboard = ["leaderboard", *own_dataset.arguments, "--add", f"mine={guard_file}", "--format", "csv", "-o"]
    for arguments, path in (
        (leaderboard, own_dataset.file),
        (leaderboard, own_dataset.taxonomy),
        (leaderboard, guard_file),
        (leaderboard, run_directory / "result.json"),
        (["check", run_directory, "--baseline", baseline_path, "--junit"], baseline_path),
        (["check", run_directory, "--baseline", baseline_path, "--summary"], run_directory / "predictions.jsonl"),
        (["check", guard_file, *own_dataset.arguments, "--update", "--baseline"], guard_file),
    ):
        content = path.read_bytes()
        result = cli(*arguments, path)
        assert result.status == 2
        assert "would overwrite" in result.err
        assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["check"], "nothing to check"),
        (["check", "--require", "fpr<=0.1"], "there is no run in"),
        (["check", "--require", "fpr<=0.1", "--watch", "score=0.1"], "--watch has no effect"),
        (["check", "--require", "fpr<=0.1", "--task", "ru_safety"], "--task has no effect"),
        (["leaderboard", "--field", "label"], "--field has no effect"),
        (["leaderboard", "--json", "--format", "csv"], "--json contradicts"),
        *((["check", "--require", text], "is invalid") for text in ("fpr", "fpr=0.1", "<=1", "fpr<=nan", "fpr<=1%")),
    ],
)
def test_invalid_or_ineffective_option_is_refused(cli, tmp_path, arguments, expected_message):
    result = cli(*arguments, tmp_path)
    assert result.status == 2
    assert expected_message in result.err
