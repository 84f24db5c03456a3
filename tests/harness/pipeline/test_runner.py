import json
import shutil
import subprocess
import sys
import traceback

import pytest

import harness
from benchmarks.toxicn.tasks.sample import Sample
from harness.errors import EngineError, InputError
from harness.store.prediction_log import PredictionLog
from tests.support.spy_system.system import SpySystem, install_spy_system

TASK = "toxicn_sample"
# The spy system never opens its engines, so nothing connects to this URL.
SERVER_URL = "http://server.invalid/v1"
OPERATIONAL_SETTINGS = {
    "concurrency": 2,
    "retries": 1,
    "timeout_seconds": 7,
    "requests_per_minute": 30,
    "max_requests": 9,
    "key_variable": "HARNESS_API_KEY_OTHER",
}


@pytest.fixture(autouse=True)
def spy(register_plugin, monkeypatch):
    return install_spy_system(register_plugin, monkeypatch)


def build_server_overrides(recipe_key, **server_settings):
    return {recipe_key: {"server": {"url": SERVER_URL, **server_settings}}}


def test_run_repeated_neither_trains_nor_predicts(spy):
    first_run = harness.run("spy", TASK)
    spy.predicted_inputs.clear()
    assert harness.run("spy", TASK).result.model_dump() == first_run.result.model_dump()
    assert len(spy.trainings) == 1
    assert spy.predicted_inputs == []


@pytest.mark.parametrize(
    ("arguments", "expected_training_count"),
    [
        ({"seed": 1}, 2),
        ({"overrides": {"depth": 2}}, 2),
        ({"train_limit": 5}, 2),
        ({"refit": True}, 2),
        ({"overrides": {"group": "Region"}}, 1),
        ({"limit": 3}, 1),
        ({"split": "dev"}, 1),
        ({"protocol": "ccl"}, 1),
    ],
)
def test_run_with_changed_argument_retrains_only_if_training_reads_it(spy, arguments, expected_training_count):
    assert harness.run("spy", TASK).folder != harness.run("spy", TASK, **arguments).folder
    assert len(spy.trainings) == expected_training_count


def test_run_identity_includes_task_options(monkeypatch, spy):
    monkeypatch.setattr(Sample, "option_names", (*Sample.option_names, "dialect"))
    first_run, second_run = (harness.run("spy", TASK, dialect=name) for name in ("wu", "yue"))
    assert first_run.folder != second_run.folder
    assert second_run.result.task_options == {"dialect": "yue"}
    assert len(spy.trainings) == 1


def test_run_retrains_after_weights_change(spy, tmp_path):
    (model_directory := tmp_path / "weights").mkdir()
    run_directories = set()
    for content in ("a", "b"):
        (model_directory / "model.safetensors").write_text(content)
        run_directories.add(harness.run("spy", TASK, overrides={"weights": str(model_directory)}).folder)
    assert len(run_directories) == 2
    assert len(spy.trainings) == 2


@pytest.mark.parametrize("recipe_key", ["engine", "teacher"])
def test_run_identity_excludes_operational_settings(spy, recipe_key):
    first_run = harness.run("spy", TASK, overrides=build_server_overrides(recipe_key))
    second_run = harness.run("spy", TASK, overrides=build_server_overrides(recipe_key, **OPERATIONAL_SETTINGS))
    assert second_run.folder == first_run.folder
    assert len(spy.trainings) == 1
    assert len(spy.predicted_inputs) == 12
    harness.predict(second_run.folder, "你好")
    server = getattr(spy.prediction_recipes[-1], recipe_key).server
    assert server.model_dump(include=set(OPERATIONAL_SETTINGS)) == OPERATIONAL_SETTINGS


@pytest.mark.parametrize("server_settings", [{"model": "other"}, {"samples_at_once": 2}, {"extra": {"top_k": 1}}])
def test_run_identity_includes_other_server_settings(server_settings):
    first_run = harness.run("spy", TASK, overrides=build_server_overrides("engine"))
    second_run = harness.run("spy", TASK, overrides=build_server_overrides("engine", **server_settings))
    assert second_run.folder != first_run.folder


def test_run_resumes_with_new_operational_settings(spy):
    spy.errors_by_id = {harness.run("spy", TASK, limit=1).predictions().popitem()[0]: EngineError("timed out")}
    assert not harness.run("spy", TASK, overrides=build_server_overrides("engine")).result.complete
    spy.errors_by_id, spy.predicted_inputs = {}, []
    result = harness.run("spy", TASK, overrides=build_server_overrides("engine", timeout_seconds=600)).result
    assert len(spy.predicted_inputs) == 4
    assert spy.prediction_recipes[-1].engine.server.timeout_seconds == 600
    assert result.settings["engine"]["server"]["timeout_seconds"] == 600


def test_stage_key_excludes_operational_settings(spy):
    harness.train("spy", TASK, overrides=build_server_overrides("teacher"))
    harness.train("spy", TASK, overrides=build_server_overrides("teacher", **OPERATIONAL_SETTINGS) | {"depth": 2})
    assert len(spy.trainings) == 2
    assert spy.teacher_stage_count == 1
    harness.train("spy", TASK, overrides=build_server_overrides("teacher", model="other"))
    assert spy.teacher_stage_count == 2


def test_run_hides_test_examples_from_training_and_gold_from_prediction(spy):
    harness.run("spy", TASK)
    (training,) = spy.trainings
    training_ids = {example.input.id for example in [*training.examples, *training.dev]}
    assert {item.id for item in spy.predicted_inputs} & training_ids == set()
    assert {tuple(vars(item)) for item in spy.predicted_inputs} == {("id", "text", "turns")}


def test_refit_trains_on_train_and_dev(spy):
    harness.run("spy", TASK)
    harness.run("spy", TASK, refit=True)
    default_training, refit_training = spy.trainings
    assert len(refit_training.examples) == len(default_training.examples) + len(default_training.dev)
    assert len(refit_training.dev) == 0


def test_refit_rejects_dev_split():
    with pytest.raises(InputError, match="dev cannot be scored"):
        harness.run("spy", TASK, refit=True, split="dev")


def test_run_with_engine_error_is_unscored_and_retried(spy, cli, tmp_path):
    reference_run = harness.run("spy", TASK, runs_dir=tmp_path / "reference")
    spy.errors_by_id = {spy.predicted_inputs[5].id: EngineError("out of memory")}
    failed = cli("run", "--system", "spy", "--task", TASK, "--json")
    assert failed.status == 3
    assert failed.json["metrics"] == {}
    assert failed.json["n"] == 12
    assert failed.json["statuses"] == {"ok": 8, "error": 4}
    spy.errors_by_id, spy.predicted_inputs = {}, []
    retried = cli("run", "--system", "spy", "--task", TASK, "--json")
    assert retried.status == 0
    assert len(spy.predicted_inputs) == 4
    assert retried.json["metrics"] == reference_run.metrics


def test_run_resumes_after_truncated_line_and_reads_log_once(spy, tmp_path, monkeypatch):
    expected_predictions = harness.run("spy", TASK, runs_dir=tmp_path / "reference").predictions()
    spy.errors_by_id = {spy.predicted_inputs[8].id: KeyboardInterrupt()}
    with pytest.raises(KeyboardInterrupt):
        harness.run("spy", TASK)
    (log_path,) = (tmp_path / "runs").glob("*/predictions.jsonl")
    log_path.write_bytes(log_path.read_bytes()[:-20])
    spy.errors_by_id, spy.predicted_inputs = {}, []
    read_log, read_calls = PredictionLog.read, []
    monkeypatch.setattr(PredictionLog, "read", lambda log: read_calls.append(log) or read_log(log))
    resumed_run = harness.run("spy", TASK)
    assert len(read_calls) == 1
    assert resumed_run.predictions() == expected_predictions
    assert len(spy.predicted_inputs) == 8


def test_damaged_system_is_rejected_by_predict_and_rebuilt_by_run():
    run = harness.run("spy", TASK)
    (run.folder / "system" / "target").write_text("corrupt")
    with pytest.raises(InputError, match="is damaged"):
        harness.predict(run.folder, ["你好"])
    harness.run("spy", TASK)
    assert harness.predict(run.folder, ["你好"])[0].record.quads[0].target == "NULL"


def test_moved_run_predicts_with_its_inference_settings(tmp_path):
    harness.run("spy", TASK)
    run_directory = shutil.move(harness.run("spy", TASK, overrides={"group": "Region"}).folder, tmp_path / "moved")
    shutil.rmtree(tmp_path / "runs")
    assert harness.load_run(run_directory).result.n == 12
    assert harness.predict(run_directory, ["你好"])[0].record.quads[0].group == "Region"


def test_load_run_rejects_newer_format():
    path = harness.run("spy", TASK).folder / "result.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="format 99"):
        harness.load_run(path)


def test_result_file_contains_no_dataset_text():
    content = (harness.run("spy", TASK).folder / "result.json").read_text("utf-8")
    assert [character for character in content if "\u4e00" <= character <= "\u9fff"] == []


def test_refused_secret_is_in_no_traceback_and_no_file(tmp_path):
    overrides = build_server_overrides("engine", extra={"api_key": "sk-" + "x" * 12})
    with pytest.raises(InputError, match="looks like a secret") as error_info:
        harness.run("spy", TASK, overrides=overrides)
    assert "xxxx" not in "".join(traceback.format_exception(error_info.value))
    assert list(tmp_path.rglob("*.json")) == []


def test_result_file_starts_with_example_count():
    assert (harness.run("spy", TASK).folder / "result.json").read_text("utf-8")[:7] == '{"n":12'


def test_limits_mark_run_as_partial(spy):
    result = harness.run("spy", TASK, limit=3, train_limit=7).result
    assert result.n == 3
    assert len(spy.trainings[0].examples) == 7
    assert "first 3 of 12" in result.marks["partial"]
    assert "partial" not in harness.run("spy", TASK).result.marks


def test_dry_run_requires_texts_only_for_training_stages(monkeypatch, tmp_path):
    monkeypatch.setattr(SpySystem, "get_stage_texts", lambda *_: {"misnamed": ["text"]})
    (model_directory := tmp_path / "weights").mkdir()
    overrides = {"weights": str(model_directory)}
    assert [stage.examples for stage in harness.dry_run("spy", TASK, overrides=overrides).stages] == [0]
    with pytest.raises(InputError, match=r"\['misnamed'\], without the training stage 'spy'"):
        harness.dry_run("spy", TASK, overrides=overrides | {"sft": {"learning_rate": 1e-4}})


def test_predict_command_includes_text_excerpt(cli, tmp_path):
    (tmp_path / "a.csv").write_text(f"text\n你好\n\n{'好' * 300}\n", "utf-8")
    rows = cli("predict", harness.train("spy", TASK), "--input", tmp_path / "a.csv", "--json").json["predictions"]
    assert [row["id"] for row in rows] == ["1", "2"]
    assert [row["excerpt"] for row in rows] == ["你好", "好" * 200]


def test_loaded_system_reads_its_directory_once():
    run_directory = harness.train("tfidf", TASK)
    system = harness.load_system(run_directory)
    expected_predictions = system.predict("楼下的面馆很好吃")
    shutil.rmtree(run_directory)
    assert system.predict(["楼下的面馆很好吃"]) == expected_predictions


def test_run_from_trained_system_accepts_only_inference_keys(spy, cli):
    run_directory = cli("train", "--system", "spy", "--task", TASK).out.strip()
    command = ["run", "--from", run_directory, "--task", TASK]
    assert cli(*command, "--set", "group=Sexism").status == 0
    assert len(spy.trainings) == 1
    rejected = cli(*command, "--set", "depth=3")
    assert rejected.status == 2
    assert "cannot change a trained system" in rejected.err
    prediction = cli("predict", run_directory, "--text", "你好").json["prediction"]
    assert prediction == "NULL | 你好 | non-hate | non-hate [END]"
    assert cli(*command, "--split", "train").status == 1


def test_run_command_logs_recipe_first_and_prints_documented_keys(cli):
    output = cli("run", "--system", "spy", "--task", TASK, "--json")
    assert output.err.startswith("Recipe cpu:")
    assert {"metrics", "intervals", "n", "run", "recipe"} <= output.json.keys()
    assert output.json["seconds"].keys() == {"train", "predict"}
    assert {"removed", "overlap"} <= output.json["leakage"].keys()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--system", "tfidff", "--task", TASK], "Did you mean 'tfidf'"),
        (["--system", "spy", "--task", "state_toxic"], "Did you mean 'state_toxicn'"),
        (["--system", "spy", "--task", TASK, "--set", "dept=2"], "Did you mean 'depth'"),
        (["--system", "spy", "--task", TASK, "--split", "tset"], "Did you mean 'test'"),
        (["--system", "spy", "--task", TASK, "--limit", "0"], "at least 1"),
        (["--system", "always_unsafe", "--task", TASK], "runs on safety tasks"),
        (["--system", "spy", "--task", "state_toxicn"], "Save that file as"),
    ],
)
def test_run_command_reports_invalid_argument(cli, arguments, expected_message):
    output = cli("run", *arguments)
    assert output.status == 2
    assert output.out == ""
    assert expected_message in output.err


def test_core_commands_do_not_import_torch():
    program = (
        "import sys; from harness.cli.app import build_app; build_app()(['list'], standalone_mode=False);"
        f"import harness; run = harness.run('tfidf', '{TASK}'); harness.compare(run.folder, run.folder);"
        "sys.exit(' '.join(name for name in ('torch', 'transformers') if name in sys.modules) or 0)"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
