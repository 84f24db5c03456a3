import numpy as np
import pytest

import harness
from benchmarks.safety.records import Verdict
from benchmarks.toxicn.records import format_line
from harness.data.sources import DataDirectory
from harness.errors import EngineError, InputError
from harness.registry import open_task
from harness.store.run_start import read_run_start


def is_unsafe(text):
    return "спасибо" not in text


@pytest.fixture
def evaluate(own_dataset):
    return lambda function, **keywords: harness.evaluate(function, own_dataset.file, "all", **keywords)


@pytest.mark.parametrize(
    ("convert", "expected_auroc"),
    [
        (bool, None),
        (np.bool_, None),
        (lambda unsafe: 0.9 if unsafe else 0.2, 1),
        (lambda unsafe: np.float32(0.9 if unsafe else 0.2), 1),
        (lambda unsafe: "Safety: Unsafe" if unsafe else "<think>unsafe?</think>\nsafe", None),
        (lambda unsafe: Verdict(unsafe, (), float(unsafe)), 1),
    ],
)
def test_evaluate_reads_each_answer_type(evaluate, tmp_path, convert, expected_auroc):
    result = evaluate(lambda text: convert(is_unsafe(text)))
    assert (result.n, result.metrics["score"], result.metrics["auroc"]) == (80, 1, expected_auroc)
    assert result.statuses == {"ok": 80}
    assert (result.folder, list(tmp_path.glob("runs/*"))) == (None, [])


def test_evaluate_scores_quadruple_lines():
    examples = open_task("toxicn_sample", DataDirectory(), {}).get_examples("test")
    lines_by_text = {example.input.text: format_line(example.gold.quads) for example in examples}
    assert harness.evaluate(lines_by_text.get, "toxicn_sample").metrics["score"] == 1
    unreadable = harness.evaluate(lambda _: "I cannot help.", "toxicn_sample")
    assert unreadable.metrics["score"] == 0
    assert "none of the 12" in unreadable.marks["unparsed"]


def test_evaluate_passes_batches(evaluate):
    batch_sizes = []

    def classify_batch(texts):
        batch_sizes.append(len(texts))
        return np.array([is_unsafe(text) for text in texts])

    assert evaluate(classify_batch, batch_size=32).metrics["score"] == 1
    assert batch_sizes == [32, 32, 16]


@pytest.mark.parametrize("output", [[True], "safe", True, dict.fromkeys("abcd", False)])
def test_evaluate_refuses_batch_without_one_answer_per_input(evaluate, output):
    with pytest.raises(InputError, match="one answer per input"):
        evaluate(lambda _: output, batch_size=4)


def test_evaluate_passes_dialogue_as_text_or_messages(tmp_path):
    path, received = tmp_path / "dialogues.csv", []
    path.write_text("user,assistant,label\nHello,Go away,unsafe\nThank you,,safe\n")
    for messages in (False, True):
        harness.evaluate(lambda item: received.append(item) or True, path, "all", messages=messages)
    assert received == [
        "user: Hello\nassistant: Go away",
        "Thank you",
        [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Go away"}],
        [{"role": "user", "content": "Thank you"}],
    ]


def test_evaluate_raises_on_exception_and_leaves_run_unfinished(evaluate, tmp_path):
    with pytest.raises(EngineError, match="ZeroDivisionError on example r0") as error_info:
        evaluate(lambda _: 1 / 0, name="mine")
    assert isinstance(error_info.value.__cause__, ZeroDivisionError)
    (run_directory,) = (tmp_path / "runs").iterdir()
    assert read_run_start(run_directory).system == "mine"
    assert not (run_directory / "result.json").exists()


@pytest.mark.parametrize("answer", [None, float("nan"), "Let me think.", 7])
def test_evaluate_never_scores_unreadable_answer_as_safe(evaluate, own_dataset, answer):
    first_text = own_dataset.rows[0]["text"]
    prediction = evaluate(lambda text: answer if text == first_text else False).predictions["r0"]
    assert (prediction.record.unsafe, prediction.status) == (True, "unparsed")
    with pytest.raises(EngineError, match="80 of 80 replies are unreadable"):
        evaluate(lambda _: answer)


def test_named_evaluation_stands_in_leaderboard_and_compare(evaluate, own_dataset, cli, tmp_path):
    result = evaluate(is_unsafe, name="team/keywords")
    baseline = harness.run("always_unsafe", own_dataset.file, split="all")
    assert result.folder.parent == tmp_path / "runs"
    assert harness.load_run(result.folder).predictions() == result.predictions
    assert harness.compare(result.folder, baseline.folder).a.value == 1
    (board,) = cli("leaderboard", tmp_path / "runs", "--json").json["boards"]
    assert [entry["system"] for entry in board["ranked"]] == ["team/keywords", "always_unsafe"]
    assert "спасибо" not in (result.folder / "result.json").read_text("utf-8")


def test_evaluate_measures_latency_without_additional_calls(evaluate):
    texts = []
    result = evaluate(lambda text: texts.append(text) or True, latency=True, limit=10)
    assert (len(texts), result.latency.requests) == (10, 9)
    assert "first 10 of 80" in result.marks["partial"]


@pytest.mark.parametrize(
    ("keywords", "expected_message"),
    [
        ({"latency": True, "batch_size": 2}, "single requests"),
        ({"runs_dir": "elsewhere"}, "requires name"),
        ({"name": " "}, "printable"),
        ({"judge": "prompt"}, "requires messages=True"),
        ({"batch_size": 0}, "at least 1"),
        ({"seed": 1}, "unknown task option 'seed'"),
    ],
)
def test_evaluate_refuses_invalid_argument(evaluate, keywords, expected_message):
    with pytest.raises(InputError, match=expected_message):
        evaluate(is_unsafe, **keywords)
