"""`harness export`, on the runs that format 1 stored and on new runs."""

import csv
import json
import lzma
import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

import harness
from harness.data.sources import DataDirectory
from harness.errors import InputError
from harness.pipeline.recipe_selection import load_recipe
from harness.pipeline.sharing.redaction import PLACEHOLDER_URL, redact_values
from harness.registry import open_task
from harness.store.trained_system import TrainedSystem
from tests.support.spy_system.system import install_spy_system

STORED_DIRECTORY = Path(__file__).parents[2] / "integration" / "stored" / "format_1"
EXPECTED_PREDICTIONS = json.loads((STORED_DIRECTORY / "expected_predictions.json").read_text("utf-8"))
REQUIRED_DATA_FILES = {
    "always_unsafe": [],
    "basic_sft": [],
    "dca_sft_rl": ["knowledge.json"],
    "guard_encoder": [],
    "qwen3guard_sft": ["model/tokenizer.json", "model/tokenizer_config.json"],
    "span_encoder": ["knowledge.json", "linear.json"],
    "srag_mav": ["index/vectors.npy", "posts.json"],
    "tfidf_quadruples": ["linear.json", "targets.json"],
    "tfidf_safety": ["linear.json"],
}


@pytest.fixture
def stored_copy(tmp_path, monkeypatch):
    """Changes to a copy of the stored files, because the runs name their models by relative paths."""
    working_directory = shutil.copytree(STORED_DIRECTORY, tmp_path / "stored")
    for archive in working_directory.rglob("*.xz"):
        archive.with_suffix("").write_bytes(lzma.decompress(archive.read_bytes()))
        archive.unlink()
    monkeypatch.chdir(working_directory)


def read_all_text(directory):
    return "\n".join(path.read_text("utf-8", "ignore") for path in Path(directory).rglob("*") if path.is_file())


def list_dataset_texts():
    posts = open_task("toxicn_sample", DataDirectory(), {}).get_examples("train")
    rows = csv.DictReader((STORED_DIRECTORY / "own.csv").read_text("utf-8-sig").splitlines())
    return [example.input.text for example in posts] + [row["text"] for row in rows]


@pytest.mark.parametrize(("run_name", "required_files"), REQUIRED_DATA_FILES.items())
def test_default_export_has_no_dataset_text_and_says_whether_it_predicts(stored_copy, cli, run_name, required_files):
    report = cli("export", f"trained/{run_name}", "-o", "out", "--json").json
    assert set(report["omitted"]) >= {f"system/{name}" for name in ("seen.npz", *required_files)}
    assert [name for name in report["omitted"] if Path("out", name).exists()] == []
    assert not any("does not declare" in content for content in report["omitted"].values()), report["omitted"]
    content, card = read_all_text("out"), Path("out/README.md").read_text("utf-8")
    assert [text for text in list_dataset_texts() if text in content] == []
    assert "models/" not in content
    assert f"| score | {harness.load_run(f'trained/{run_name}').metrics['score']:.4f} |" in card
    assert [name for name in report["omitted"] if name not in card] == []
    assert report["can_predict"] == (not required_files) == ("cannot predict" not in card)

    exported = TrainedSystem.verify_files(Path("out"))
    assert exported.metadata.missing_files == [f"system/{name}" for name in required_files]
    assert load_recipe(exported.system_class, "out/recipes/cpu.yaml", {}) == exported.recipe
    if required_files:
        with pytest.raises(InputError, match=f"exported without system/{required_files[0]}"):
            harness.load_system("out")


@pytest.mark.parametrize(
    ("run_name", "include_data"),
    [("basic_sft", False), ("guard_encoder", False), ("dca_sft_rl", True), ("tfidf_quadruples", True)],
)
def test_export_predicts_as_the_run_and_loads_in_transformers(stored_copy, monkeypatch, run_name, include_data):
    texts = EXPECTED_PREDICTIONS[run_name]["texts"][:2]
    report = harness.export(f"trained/{run_name}", "out", include_data=include_data)
    assert harness.predict("out", texts) == harness.predict(f"trained/{run_name}", texts)
    monkeypatch.chdir("out")
    namespace = {}
    for code in re.findall(r"```python\n(.*?)```", Path("README.md").read_text("utf-8"), re.DOTALL):
        exec(code, namespace)
    assert ([namespace["model"].name_or_path] if namespace else []) == report.models[-1:]


def test_the_command_in_the_card_reproduces_the_run(tmp_path, monkeypatch, cli):
    private_directory = tmp_path / "private"
    private_directory.mkdir()
    for name in ("own.csv", "policy.yaml"):
        shutil.copy(STORED_DIRECTORY / name, private_directory)
    options = {"taxonomy": private_directory / "policy.yaml", "column": {"text": "text"}, "overrides": {"strength": 3}}
    run = harness.run("tfidf", private_directory / "own.csv", seed=2, limit=9, train_limit=40, refit=True, **options)
    harness.export(run.folder, tmp_path / "out")
    assert "private" not in read_all_text(tmp_path / "out")

    monkeypatch.chdir(shutil.copytree(private_directory, tmp_path / "out", dirs_exist_ok=True))
    (command,) = re.findall(r"^harness (run .*)", Path("README.md").read_text("utf-8"), re.MULTILINE)
    output = cli(*shlex.split(command), "--runs-dir", "again", "--json").json
    assert (output["metrics"], output["marks"]) == (run.metrics, run.result.marks)
    assert output["fingerprints"]["training_data"] == run.result.fingerprints["training_data"]


def test_undeclared_files_and_server_addresses_are_left_out(register_plugin, monkeypatch, tmp_path):
    install_spy_system(register_plugin, monkeypatch)
    run_directory = harness.train("spy", "toxicn_sample", overrides={"teacher.server.url": "http://intranet.test/v1"})
    report = harness.export(run_directory, tmp_path / "runs" / "out")
    assert "does not declare" in report.omitted["system/target"]
    assert not report.can_predict
    assert "intranet" not in read_all_text(report.directory)
    assert (
        yaml.safe_load((report.directory / "recipes/cpu.yaml").read_text())["teacher"]["server"]["url"]
        == PLACEHOLDER_URL
    )
    assert [run.directory for run in harness.list_runs().runs] == [run_directory]


def test_an_export_without_trigrams_is_not_scored(stored_copy):
    harness.export("trained/always_unsafe", "out")
    with pytest.raises(InputError, match="the leak check cannot run"):
        harness.run(task="own.csv", taxonomy="policy.yaml", from_run="out")


@pytest.mark.parametrize("output", ["models", "own.csv", "trained/basic_sft/system/new"])
def test_export_overwrites_nothing(stored_copy, output):
    with pytest.raises(InputError, match=r"Choose a new directory|would overwrite the run files"):
        harness.export("trained/basic_sft", output)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("/home/ann/my models/encoder/", "./encoder"),
        ("C:\\Users\\ann\\extra.csv", "./extra.csv"),
        ("~/extra.csv", "./extra.csv"),
        ("clients/acme/local", "./local"),
        ("Qwen/published", "Qwen/published"),
        ("/no_think", "/no_think"),
        ("key hunter2hunter2", "key ***"),
    ],
)
def test_redaction_replaces_only_local_paths_and_secrets(monkeypatch, value, expected):
    monkeypatch.setenv("HARNESS_API_KEY", "hunter2hunter2")
    fingerprints = {"weights 1 (local)": "0" * 16, "weights 2 (published)": "0" * 40}
    assert redact_values({"a": [value]}, fingerprints) == {"a": [expected]}
