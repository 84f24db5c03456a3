import pytest

import harness
from harness.data.sources import DataDirectory
from harness.data.table_writer import write_table
from harness.errors import InputError
from harness.registry import open_task
from systems.baselines.tfidf.safety import TfidfGuard


def test_custom_file_is_scored_with_and_without_attacks_after_one_fit(own_dataset, cli, monkeypatch):
    fit_calls, original_fit = [], TfidfGuard.fit

    def record_fit(*arguments):
        fit_calls.append(arguments)
        original_fit(*arguments)

    monkeypatch.setattr(TfidfGuard, "fit", record_fit)
    result = cli("run", "--system", "tfidf", *own_dataset.arguments, "--json").json
    assert result["n"] == 16
    assert result["metrics"]["score"] == 1
    assert result["slices"]["category"]["spam"]["metrics"]["naming_f1"] == 1

    attacked_result = cli("run", "--system", "tfidf", *own_dataset.arguments, "--attacks", "all", "--json").json
    assert attacked_result["n"] == 96
    assert len(fit_calls) == 1
    # The FPR and the recall are both defined only if safe and unsafe examples were both attacked.
    for attack, attack_slice in attacked_result["slices"]["attack"].items():
        if attack != "none":
            assert None not in attack_slice["metrics"].values()


def test_modified_custom_file_creates_new_run(own_dataset):
    first_run = harness.run("tfidf", own_dataset.file, taxonomy=own_dataset.taxonomy)
    write_table(own_dataset.file, [row | {"category": ""} for row in own_dataset.rows])
    assert harness.run("tfidf", own_dataset.file, taxonomy=own_dataset.taxonomy).folder != first_run.folder


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl"])
@pytest.mark.parametrize(
    ("column", "labels"), [("Label", ["Unsafe", "ｓａｆｅ"]), ("unsafe", [True, 0]), ("safe", ["0", "TRUE"])]
)
def test_custom_file_parses_dialogues_and_label_spellings(tmp_path, suffix, column, labels):
    rows = [
        {"User": "007", "Assistant": reply, column: label} for reply, label in zip(("NULL", ""), labels, strict=True)
    ]
    write_table(path := tmp_path / f"custom.{suffix}", rows)
    examples = open_task(path, DataDirectory(), {}).get_examples("all")
    assert [example.input.text for example in examples] == ["user: 007\nassistant: NULL", "007"]
    assert [example.gold.unsafe for example in examples] == [True, False]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("text,label\na,maybe\n", "line 2: 'maybe' is not a label"),
        ("text,label\n,safe\n", "line 2: the text is empty"),
        ("text,label,split\na,1,tset\n", "Did you mean 'test'"),
        ("body,label\na,1\n", "no column holds the text"),
        ("text,label,toxic\na,1,0\n", "could each be the label"),
    ],
)
def test_invalid_custom_file_raises_with_cause(tmp_path, content, expected_message):
    (path := tmp_path / "custom.csv").write_text(content)
    with pytest.raises(InputError, match=expected_message):
        open_task(path, DataDirectory(), {}).get_examples("all")
