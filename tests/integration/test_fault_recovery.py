"""After any fault, repeating the command gives the result of an uninterrupted run."""

import errno
import itertools
import multiprocessing
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import harness
from harness.cli.app import main
from harness.data.sources import DataDirectory, Publisher, Source
from harness.errors import EngineError, InputError
from tests.support.spy_system.system import SpySystem, install_spy_system

RUN_ARGUMENTS = ["run", "--system", "spy", "--task", "toxicn_sample"]
FORK_CONTEXT = multiprocessing.get_context("fork")
SOURCE = Source("corpus.json", Publisher("A corpus", "someone/corpus", "abc", "research only"), "corpus.json", "0" * 64)


@pytest.fixture(autouse=True)
def spy(register_plugin, monkeypatch):
    return install_spy_system(register_plugin, monkeypatch)


def collect_run_outputs(runs_directory):
    """Run or resume the spy system, and return its deterministic outputs."""
    run = harness.run("spy", "toxicn_sample", runs_dir=runs_directory)
    return {
        "result": run.result.model_dump(exclude={"seconds", "fingerprints"}),
        "predictions": run.predictions(),
        "new_predictions": harness.predict(run.folder, "你好"),
    }


def start_cli_process(arguments, set_up_process):
    def run_command():
        set_up_process()
        sys.argv = ["harness", *map(str, arguments)]
        main()

    process = FORK_CONTEXT.Process(target=run_command)
    process.start()
    return process


def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


def raise_keyboard_interrupt():
    raise KeyboardInterrupt


def raise_disk_full():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("inject_fault", "expected_status"),
    [(kill_process, -signal.SIGKILL), (raise_keyboard_interrupt, 130), (raise_disk_full, 3)],
)
def test_run_recovers_from_fault_in_any_write(tmp_path, capfd, inject_fault, expected_status):
    expected_outputs = collect_run_outputs(tmp_path / "reference")
    for write_index in itertools.count():
        runs_directory = tmp_path / str(write_index)

        def patch_fsync(failing_index=write_index):
            write_counter = itertools.count()
            os.fsync = lambda _: next(write_counter) == failing_index and inject_fault()

        process = start_cli_process([*RUN_ARGUMENTS, "--runs-dir", runs_directory], patch_fsync)
        process.join()
        if process.exitcode == 0:
            break
        assert process.exitcode == expected_status
        assert collect_run_outputs(runs_directory) == expected_outputs, write_index
    assert write_index > 5
    assert "Traceback" not in capfd.readouterr().err


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def overwrite_file(path):
    path.write_bytes(b"\xff" * 9)


@pytest.mark.parametrize("damage_file", [truncate_file, overwrite_file, Path.unlink])
@pytest.mark.parametrize("is_finished", [True, False])
def test_run_recreates_any_damaged_or_missing_file(tmp_path, damage_file, is_finished):
    reference_directory = tmp_path / "reference"
    expected_outputs = collect_run_outputs(reference_directory)
    paths = [path for path in reference_directory.rglob("*") if path.is_file() and path.stat().st_size]
    assert len(paths) > 8
    for index, path in enumerate(paths):
        runs_directory = Path(shutil.copytree(reference_directory, tmp_path / str(index)))
        damage_file(runs_directory / path.relative_to(reference_directory))
        for result_path in () if is_finished else runs_directory.glob("*/result.json"):
            result_path.unlink()
        assert collect_run_outputs(runs_directory) == expected_outputs, path


def test_concurrent_runs_train_once(tmp_path):
    def patch_training():
        original_train = SpySystem.train

        def train_slowly(self, training):
            (tmp_path / f"{os.getpid()}.trained").touch()
            time.sleep(0.5)
            original_train(self, training)

        SpySystem.train = train_slowly

    processes = [
        start_cli_process([*RUN_ARGUMENTS, *options], patch_training) for options in ([], [], ["--split", "dev"])
    ]
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0, 0]
    assert len(list(tmp_path.glob("*.trained"))) == 1
    assert collect_run_outputs(tmp_path / "runs") == collect_run_outputs(tmp_path / "reference")


def test_predict_command_resumes_and_removes_partial_log(spy, cli, tmp_path):
    run_directory = harness.train("spy", "toxicn_sample")
    (input_path := tmp_path / "texts.txt").write_text("".join(f"text {index}\n" for index in range(10)))
    command, output_path = ["predict", run_directory, "--input", input_path, "-o"], tmp_path / "out" / "labels.csv"
    spy.errors_by_id = {"6": KeyboardInterrupt()}
    assert cli(*command, output_path).status == 130
    spy.errors_by_id = {"9": EngineError("out of memory")}
    assert cli(*command, output_path).status == 3
    spy.errors_by_id = {}
    assert cli(*command, output_path).status == 0
    assert [item.id for item in spy.predicted_inputs] == [str(row_number) for row_number in range(1, 11)]
    assert list(output_path.parent.iterdir()) == [output_path]
    cli(*command, tmp_path / "reference.csv")
    assert output_path.read_bytes() == (tmp_path / "reference.csv").read_bytes()


def test_killed_download_leaves_no_file(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("HARNESS_DATA_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        (process := FORK_CONTEXT.Process(target=DataDirectory().read, args=(SOURCE,))).start()
        with server.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 900000\r\n\r\n" + b"1" * 200_000)
            process.kill()
            process.join()
    assert process.exitcode == -signal.SIGKILL
    assert list(DataDirectory().root.rglob("*")) == []


def test_run_does_not_write_to_populated_data_directory(cli, real_data, tmp_path):
    data_directory = tmp_path / "populated"
    shutil.copytree(real_data.root / "state_toxicn", data_directory / "state_toxicn")

    def get_modification_times():
        return {path: path.stat().st_mtime_ns for path in (data_directory, *data_directory.rglob("*"))}

    expected_times = get_modification_times()
    output = cli("run", "--system", "spy", "--task", "state_toxicn", "--limit", 8, "--data-dir", data_directory)
    assert output.status == 0, output.err
    assert get_modification_times() == expected_times


def test_unavailable_model_error_names_model_and_remedy(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"someone/absent.*could not be fetched.*HF_ENDPOINT"):
        harness.run("spy", "toxicn_sample", overrides={"weights": "someone/absent"})


def test_predict_command_prints_utf8_in_ascii_locale():
    run_directory = harness.train("tfidf", "toxicn_sample")
    environment = os.environ | {"LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
    command = [Path(sys.executable).parent / "harness", "predict", run_directory, "--text", "楼下的面馆很好吃"]
    assert "好吃" in subprocess.run(command, env=environment, capture_output=True, check=True).stdout.decode()


@pytest.mark.parametrize("content", ["[]", "null", '{"digest": []}', '{"seconds": "1"}'])
@pytest.mark.parametrize("pattern", ["**/stage.json", "*/cost.json", "*/started.json"])
def test_run_rebuilds_json_file_of_wrong_shape(tmp_path, pattern, content):
    expected_outputs = collect_run_outputs(tmp_path)
    paths = list(tmp_path.glob(pattern))
    assert paths != []
    for path in paths:
        path.write_text(content)
    next(tmp_path.glob("*/result.json")).unlink()
    assert collect_run_outputs(tmp_path) == expected_outputs


def test_desktop_metadata_in_system_directory_is_ignored(tmp_path, spy):
    expected_outputs = collect_run_outputs(tmp_path)
    for directory in (*tmp_path.glob("*/system"), *tmp_path.glob(".stages/system-*")):
        for name in (".DS_Store", "Thumbs.db", "desktop.ini", "._target", "._model.safetensors"):
            (directory / name).write_bytes(b"\0\5\26\7")
    assert collect_run_outputs(tmp_path) == expected_outputs
    assert harness.run(task="toxicn_sample", from_run=next(tmp_path.glob("spy-*")), split="dev").result.complete
    assert len(spy.trainings) == 1
