import gzip
import zipfile

import pyarrow
import pyarrow.parquet
import pytest

from harness.data.inputs import read_inputs
from harness.data.table_reader import read_table
from harness.errors import InputError

CONTENT = "id;text\n1;привет\n"


def write_archive(path, content_by_name):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in content_by_name.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("encoding", ["cp1251", "utf-16", "gbk"])
def test_container_is_read_in_given_encoding(tmp_path, encoding):
    (gzip_path := tmp_path / "a.CSV.gz").write_bytes(gzip.compress(CONTENT.encode(encoding)))
    zip_path = write_archive(tmp_path / "a.zip", {"d/a.csv": CONTENT.encode(encoding), "__MACOSX/d/._a.csv": b"x"})
    for path in (gzip_path, zip_path):
        assert [item.text for item in read_inputs(path, encoding=encoding)] == ["привет"]
        with pytest.raises(InputError, match="--encoding"):
            read_inputs(path)


def test_byte_order_mark_overrides_encoding(tmp_path):
    (path := tmp_path / "a.csv").write_text(CONTENT, "utf-8-sig")
    assert read_inputs(path, encoding="cp1251")[0].text == "привет"


@pytest.mark.parametrize("encoding", ["cp9999", "base64"])
def test_unknown_encoding_is_refused(tmp_path, encoding):
    (path := tmp_path / "a.txt").write_text("a")
    with pytest.raises(InputError, match=f"--encoding {encoding}: unknown text encoding"):
        read_inputs(path, encoding=encoding)


def test_archive_of_two_files_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"one file, and has 2 \(a.csv, b.csv\)"):
        read_inputs(write_archive(tmp_path / "a.zip", {"a.csv": CONTENT, "b.csv": CONTENT}))


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip", "a.parquet"])
def test_damaged_file_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(CONTENT.encode())[:-6])
    with pytest.raises(InputError, match=f"{name}: (cannot be unpacked|not a readable Parquet)"):
        read_inputs(tmp_path / name)


def test_size_limit_applies_after_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr("harness.util.files.MAX_FILE_BYTES", 10_000)
    content = "text\n" + ("a" * 100 + "\n") * 1000
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(content.encode()))
    write_archive(tmp_path / "a.zip", {"a.csv": content})
    pyarrow.parquet.write_table(pyarrow.table({"text": content.split()}), tmp_path / "a.parquet")
    for name in ("a.csv.gz", "a.zip", "a.parquet"):
        with pytest.raises(InputError, match="uncompressed size is over the limit"):
            read_table(tmp_path / name, ["text"])
