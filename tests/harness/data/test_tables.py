import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook, load_workbook

from harness.data.inputs import read_inputs, serialize_input
from harness.data.table_reader import parse_table, read_table
from harness.data.table_writer import write_table
from harness.errors import InputError
from harness.records import Input, Turn


@pytest.mark.parametrize(
    "content",
    [
        "id,text\n007,NULL\n2,NA\n",
        "\ufeffid,text\r\n007,NULL\r\n2,NA\r\n\r\n",
        " ID ;Text\n007;NULL\n;\n2;NA",
        "Export, January\n\nid\ttext\n007\tNULL\n2\tNA\n",
    ],
)
def test_parse_table_detects_delimiter_and_header(content):
    rows = parse_table(content.encode(), "a.csv", ("id", "text")).rows
    assert [row.values for row in rows] == [{"id": "007", "text": "NULL"}, {"id": "2", "text": "NA"}]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,text\n1,привет".encode("cp1251"), "line 2: not UTF-8"),
        ("a.csv", b"id,text\n1,one, two\n", "line 2: more values than columns"),
        ("a.csv", b'id,text\n1,"open\n2,b\n', "line 2: a quoted value"),
        ("a.csv", b"text,Text\na,b\n", "two columns are named 'text'"),
        ("a.jsonl", b'{"text": "a"}\n{"text": \n', "line 2: not valid JSON"),
        ("a.json", b"[" * 100_000, "nested too deeply"),
        ("a.json", rb'[{"text": "\ud83d"}]', r"unpaired UTF-16 surrogate U\+D83D at offset 0"),
        ("a.json", b"[]", "no rows"),
        ("a.xlsx", b"text", "not an XLSX"),
        ("a.csv", b"text\n" + b"a" * 200_001, "over the limit"),
    ],
    ids=range(10),
)
def test_read_table_reports_cause_of_invalid_file(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name, ("id", "text"))


@given(st.text(alphabet='id,;\t"\n\r{}[]:1 '), st.sampled_from(["a.csv", "a.tsv", "a.json", "a.jsonl"]))
def test_parse_table_returns_rows_or_raises_input_error(text, name):
    try:
        assert all(isinstance(row.values, dict) for row in parse_table(text.encode(), name, ("id",)).rows)
    except InputError as error:
        assert str(error).startswith(name)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "json", "jsonl", "xlsx"])
def test_inputs_round_trip_through_table(tmp_path, suffix):
    inputs = [Input("a", '你好, "мир"\nещё'), Input.from_turns("b", (Turn("user", "Привет"), Turn("assistant", "Да")))]
    write_table(tmp_path / f"out.{suffix}", list(map(serialize_input, inputs)))
    assert read_inputs(tmp_path / f"out.{suffix}") == inputs


def test_write_table_escapes_formulas(tmp_path):
    for name in ("a.csv", "a.xlsx"):
        write_table(tmp_path / name, [{"text": "=1+1"}])
    assert (tmp_path / "a.csv").read_text("utf-8-sig").split() == ["text", "'=1+1"]
    assert load_workbook(tmp_path / "a.xlsx").active["A2"].data_type == "s"


def test_read_table_ignores_formatted_empty_cell(tmp_path):
    workbook = Workbook()
    for row in (["id", "text", "note"], [1, "a"], [2, "b", "c"]):
        workbook.active.append(row)
    workbook.active["XFD50000"].number_format = "0.00"
    workbook.save(tmp_path / "a.xlsx")
    rows = read_table(tmp_path / "a.xlsx", ["text"]).rows
    assert [row.values for row in rows] == [{"id": 1, "text": "a"}, {"id": 2, "text": "b", "note": "c"}]


def test_read_table_limits_uncompressed_workbook_size(tmp_path, monkeypatch):
    write_table(path := tmp_path / "a.xlsx", [{"text": f"{index}" + "a" * 10_000} for index in range(100)])
    monkeypatch.setattr("harness.util.files.MAX_FILE_BYTES", 20 * path.stat().st_size)
    with pytest.raises(InputError, match="uncompressed size is over the limit"):
        read_table(path, ["text"])


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "xlsx", "parquet"])
def test_written_table_is_read_back_exactly(tmp_path, suffix):
    texts = [
        "-1",
        "'-1",
        "''=a",
        "'a",
        "@a",
        "\ta",
        "a\r\nb\r",
        '"a", b; c',
        "_x000D_",
        "_x005F_x0041_",
        "_x0041\r",
        " a ",
    ]
    write_table(path := tmp_path / f"a.{suffix}", [{"=Text": text} for text in texts])
    table = read_table(path, ["=text"])
    assert [table.restore_row(row) for row in table.rows] == [{"=Text": text} for text in texts]


@pytest.mark.parametrize(
    ("text", "message"),
    [("a" * 40_000, "over the XLSX limit"), ("a\uffff", r"contains U\+FFFF"), ("\x1b", r"contains U\+001B")],
    ids=["long", "noncharacter", "control"],
)
def test_workbook_refuses_row_that_it_cannot_store(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"row 2 \(id b\): 'text' .*{message}"):
        write_table(tmp_path / "a.xlsx", [{"id": "a", "text": "a"}, {"id": "b", "text": text}])
    assert list(tmp_path.iterdir()) == []


def test_workbook_keeps_long_integer(tmp_path):
    write_table(path := tmp_path / "a.xlsx", [{"id": 12345678901234567891}])
    assert read_table(path, ["id"]).parse_ids("id") == ["12345678901234567891"]


def test_rows_under_wide_header_store_only_their_cells(tmp_path):
    (path := tmp_path / "a.csv").write_text(",".join(["text", *map("c{}".format, range(20_000))]) + "\na" * 100)
    table = read_table(path, ["text"])
    assert (len(table.columns), table.rows[-1].values) == (20_001, {"text": "a"})
