import hashlib
import io
import json
import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from openpyxl import Workbook

from harness.data.sources import DataDirectory, Extract, Publisher, Source
from harness.errors import InputError

PUBLISHER = Publisher("A corpus", "someone/corpus", "abc123", "research only")


@pytest.fixture
def publish_file(tmp_path, monkeypatch):
    repository_directory = tmp_path / "site" / PUBLISHER.repo / PUBLISHER.commit
    repository_directory.mkdir(parents=True)
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("HARNESS_DATA_URL", f"http://127.0.0.1:{server.server_port}/")

    def add_file(name, content, extract=None, served_content=None):
        (repository_directory / name).write_bytes(served_content or content)
        return Source("corpus/stored.jsonl", PUBLISHER, name, hashlib.sha256(content).hexdigest(), extract)

    yield add_file
    server.shutdown()
    server.server_close()


def test_read_downloads_once_and_logs_terms(publish_file, caplog, tmp_path):
    source = publish_file("two words.json", b"[1]")
    assert DataDirectory().read(source) == b"[1]"
    assert "research only" in caplog.text
    caplog.clear()
    shutil.rmtree(tmp_path / "site")
    assert DataDirectory().read(source) == b"[1]"
    assert caplog.records == []


def test_checksum_mismatch_saves_nothing(publish_file):
    with pytest.raises(InputError, match="SHA-256"):
        DataDirectory().read(publish_file("a.json", b"[1]", served_content=b"[2]"))
    assert not DataDirectory().root.exists()


def test_read_rejects_modified_file(publish_file):
    source = publish_file("a.json", b"[1]")
    DataDirectory().read(source)
    (DataDirectory().root / source.name).write_bytes(b"[2]")
    with pytest.raises(InputError, match="not the published file"):
        DataDirectory().read(source)


def test_download_error_names_url_and_destination(publish_file):
    with pytest.raises(InputError, match=r"abc123/gone\.json.*404.*Save that file as .*corpus/stored\.jsonl"):
        DataDirectory().read(Source("corpus/stored.jsonl", PUBLISHER, "gone.json", ""))


def _build_workbook():
    workbook, content = Workbook(), io.BytesIO()
    workbook.active.append(["text"])
    sheet = workbook.create_sheet("Selected")
    for row in (["text", "reply"], ["one", "secret"], [None, None], ["secret", "secret"], ["two", "secret"]):
        sheet.append(row)
    workbook.save(content)
    return content.getvalue()


_ROWS = [{"text": text, "reply": "secret"} for text in ("one", "secret", "secret", "two")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xlsx", _build_workbook()),
        ("a.csv", b'text,reply\none,secret\n,\nsecret,"secret\nsecret"\ntwo,secret\n'),
        ("a.json", json.dumps(_ROWS).encode()),
        ("a.jsonl", "\n".join(map(json.dumps, _ROWS)).encode()),
    ],
    ids=["xlsx", "csv", "json", "jsonl"],
)
def test_extract_does_not_store_excluded_rows_or_columns(publish_file, name, content):
    table = DataDirectory().read_table(publish_file(name, content, Extract(("text",), 2, (1, 2), "Selected")))
    assert [row.values for row in table.rows] == [{"text": "one"}, {"text": "two"}]
    (stored_file,) = DataDirectory().root.rglob("*.*")
    assert b"secret" not in stored_file.read_bytes()


@pytest.mark.parametrize("password", ["hunter2", "hunter2/x", "x@hunter2"])
@pytest.mark.parametrize("served_content", [None, b"[2]"])
def test_mirror_password_is_never_shown(publish_file, monkeypatch, caplog, password, served_content):
    caplog.set_level("INFO", "httpx")
    monkeypatch.setenv("HARNESS_DATA_URL", os.environ["HARNESS_DATA_URL"].replace("//", f"//127.0.0.1:{password}@"))
    source = Source("a.json", PUBLISHER, "gone.json", "")
    with pytest.raises(InputError, match=r"http://127\.0\.0\.1:\d+/someone") as error_info:
        DataDirectory().read(publish_file("a.json", b"[1]", None, served_content) if served_content else source)
    assert "hunter2" not in str(error_info.value) + caplog.text


def test_task_file_stores_extract_of_url(publish_file, cli, tmp_path):
    source = publish_file("a.csv", b",TEXT,Gold-Label,reply\n0,one,1,secret\n1,secret,1,\n2,two,0,\n")
    extract = {"columns": ["TEXT", "Gold-Label"], "rows": 2, "excluded_rows": [1]}
    definition = {"sources": {"test": {"url": source.url, "sha256": source.sha256, "extract": extract}}, "terms": "CC0"}
    (task_file := tmp_path / "task.yaml").write_text(json.dumps(definition))
    assert "Terms of use: CC0" in cli("data", "fetch", task_file).err
    (stored_file,) = DataDirectory().root.rglob("*.*")
    assert stored_file.read_text() == '{"TEXT": "one", "Gold-Label": "1"}\n{"TEXT": "two", "Gold-Label": "0"}\n'
    assert cli("data", "check", task_file, "--json").json[str(task_file)]["splits"]["test"] == 2
