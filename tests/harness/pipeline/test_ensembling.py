from pathlib import Path

import pytest

import harness
from benchmarks.toxicn.submission import validate_submission
from harness.data.table_writer import write_table
from harness.errors import CheckFailedError, InputError
from tests.support.english_posts import build_rows, select_rows, write_rows

TASK = "posts.json"


@pytest.fixture(autouse=True)
def _write_task(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows(Path(TASK))


def write_answers(name, wrong_rows=(), split="test"):
    """Write the gold of `split`, with the first word of the post as both spans in `wrong_rows`."""
    lines = []
    for index, row in enumerate(select_rows(split)):
        word = row["content"].split()[0]
        lines.append(f"{word} | {word} | Age | hate [END]" if index in wrong_rows else row["output"])
    Path(name).write_text("\n".join(lines), "utf-8")
    return name


def write_independent_members():
    return [write_answers(f"{index}.txt", range(4 * index, 4 * index + 4)) for index in range(3)]


def test_report_gives_each_members_score_and_worth(cli):
    members = write_independent_members()
    report = cli("ensemble", *members, "--task", TASK, "-o", "entry.txt", "--json").json
    assert report["metrics"] == harness.score("entry.txt", TASK).metrics
    assert report["metrics"]["score"] == 1
    assert validate_submission("entry.txt", TASK) == []
    for member in report["members"]:
        others = [name for name in members if name != member["name"]]
        expected_worth = 1 - harness.ensemble(others, "others.txt", TASK).metrics["score"]
        assert (member["weight"], member["score"], member["worth"]) == pytest.approx((1 / 3, 2 / 3, expected_worth))
    assert "own score" in cli("ensemble", *members, "--task", TASK, "-o", "entry.txt").out


def test_copies_share_one_weight_unless_weights_are_given():
    members = [*write_independent_members(), "0.txt", "0.txt"]
    report = harness.ensemble(members, "entry.txt", TASK)
    assert [member.weight for member in report.members] == pytest.approx([1 / 9, 1 / 3, 1 / 3, 1 / 9, 1 / 9])
    assert report.metrics["score"] == 1
    assert harness.ensemble(members, "entry.txt", TASK, weights=[1] * 5).metrics["score"] == pytest.approx(2 / 3)


def test_weights_are_fitted_on_dev_and_not_on_the_predicted_split():
    dev_files = [write_answers(f"dev{index}.txt", rows, "dev") for index, rows in enumerate([(), range(3), range(3)])]
    members = [write_answers("0.txt", range(12)), write_answers("1.txt"), write_answers("2.txt", range(6))]
    report = harness.ensemble(members, "entry.txt", TASK, fit_on=dev_files)
    # One of the three dev posts is a near-duplicate of a test post.
    assert (report.fit.split, report.fit.n, report.fit.score) == ("dev", 2, 1)
    assert report.members[0].weight > 0.5
    assert report.metrics["score"] == 0


def test_fold_runs_fit_weights_and_combine_out_of_fold():
    fold_run, run = harness.run("tfidf", TASK, folds=2), harness.run("tfidf", TASK)
    report = harness.ensemble([run.folder] * 2, "entry.txt", TASK, fit_on=[fold_run.folder] * 2)
    assert (report.fit.split, report.fit.score) == ("folds", pytest.approx(fold_run.metrics["score"]))
    pooled = harness.ensemble([fold_run.folder] * 2, "pooled.txt", TASK, "folds")
    assert (pooled.n, pooled.metrics["score"]) == (36, pytest.approx(fold_run.metrics["score"]))
    with pytest.raises(InputError, match="cannot predict test"):
        harness.ensemble([fold_run.folder, run.folder], "entry.txt", TASK)
    with pytest.raises(InputError, match="no out-of-fold predictions"):
        harness.ensemble([run.folder] * 2, "entry.txt", TASK, fit_on=[fold_run.folder, run.folder])


def write_unlabelled_task():
    write_rows(Path("train.json"), select_rows("train"))
    write_rows(Path("test.json"), select_rows("test", ("id", "content")))
    Path("round.yaml").write_text("sources:\n  train: train.json\n  test: test.json\n")
    return "round.yaml"


def test_unlabelled_split_gets_an_entry_and_no_score(cli):
    task = write_unlabelled_task()
    members = [harness.run("tfidf", task, split="dev").folder, write_answers("gold.txt")]
    result = cli("ensemble", *members, "--task", task, "-o", "entry.txt", "--weights", "1,3")
    assert (result.status, "no labels" in result.out) == (0, True), result
    assert Path("entry.txt").read_text("utf-8").splitlines() == [row["output"] for row in select_rows("test")]


@pytest.mark.parametrize("is_labelled", [True, False])
def test_leaked_run_is_refused(is_labelled):
    write_rows(Path("all.json"), [row | {"split": row["split"].replace("test", "train")} for row in build_rows()])
    members = [harness.run("tfidf", "all.json", split="dev").folder, write_answers("gold.txt")]
    with pytest.raises(CheckFailedError, match="is leaked"):
        harness.ensemble(members, "entry.txt", TASK if is_labelled else write_unlabelled_task())
    assert not Path("entry.txt").exists()


def test_misaligned_file_is_refused():
    Path("reversed.txt").write_text("\n".join(row["output"] for row in reversed(select_rows("test"))))
    with pytest.raises(CheckFailedError, match=r"reversed\.txt: wrong order"):
        harness.ensemble([write_answers("gold.txt"), "reversed.txt"], "entry.txt", TASK)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o entry.txt", "2 to 50 runs or files, got 1"),
        ("1.txt -o 1.txt", "would overwrite the input"),
        ("1.txt -o entry.csv", "plain text"),
        ("missing.txt -o entry.txt", "missing.txt"),
        ("1.txt -o entry.txt --weights 1", "each of the 2 members, got 1"),
        ("1.txt -o entry.txt --weights 1,x", "expected numbers"),
        ("1.txt -o entry.txt --weights 1,nan", "must be finite"),
        ("1.txt -o entry.txt --weights 0,0", "not all 0"),
        ("1.txt -o entry.txt --weights 1,1 --fit-on 0.txt", "conflicts"),
        ("1.txt -o entry.txt --fit-on 0.txt", "each of the 2 members, got 1"),
        ("1.txt -o entry.txt --fit-split folds", "no effect"),
        ("1.txt -o entry.txt --fit-on 0.txt --fit-on 1.txt --fit-split test", "unknown --fit-split"),
        ("1.txt -o entry.txt --fit-on 0.txt --fit-on 1.txt --split dev", "share their examples"),
        ("1.txt -o entry.txt --fit-on 0.txt --fit-on 1.txt --split all", "share their examples"),
    ],
)
def test_invalid_arguments_are_refused(cli, arguments, message):
    write_independent_members()
    result = cli("ensemble", "--task", TASK, "0.txt", *arguments.split())
    assert (result.status, message in " ".join(result.err.split())) == (2, True), result


def test_safety_table_scores_as_reported(own_dataset):
    run = harness.run("tfidf", own_dataset.file, taxonomy=own_dataset.taxonomy)
    write_table(Path("votes.csv"), [{"id": example_id, "verdict": "safe"} for example_id in run.predictions()])
    options = {"task": own_dataset.file, "taxonomy": own_dataset.taxonomy}
    report = harness.ensemble([run.folder, "votes.csv"], "verdicts.csv", weights=[9, 1], **options)
    assert report.metrics == harness.score("verdicts.csv", **options).metrics
    assert report.members[0].score == run.metrics["score"]
    assert report.metrics["auroc"] == run.metrics["auroc"]


def test_participants_files_beat_their_best_member(participant_files):
    names = ["qwen3_8b", "chinese_labels", "bert", "stray_ids", "qwen3_0.6b", "id_prefixes"]
    members = [*(participant_files / f"{name}.txt" for name in names), participant_files / "llama_factory.jsonl"]
    assert harness.ensemble(members[:4], "four.txt", "ccl25").metrics["score"] >= 0.370
    assert harness.ensemble(members, "seven.txt", "ccl25").metrics["score"] >= 0.364
