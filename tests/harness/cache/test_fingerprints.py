import hashlib
import json
from dataclasses import field, fields, make_dataclass, replace

import pytest

from benchmarks.safety.records import Verdict
from benchmarks.toxicn.records import Answer, Quad
from harness.cache.fingerprints import compute_digest
from harness.engines.contract import Message
from harness.records import Example, Input, Turn

INPUT_JSON = {"id": "1", "text": "чай", "turns": [{"role": "user", "content": "чай"}]}
DIALOGUE = Input("1", "чай", (Turn("user", "чай"),))
RECORDS_AND_JSON = [
    (Turn("user", "a"), {"role": "user", "content": "a"}),
    (DIALOGUE, INPUT_JSON),
    (Verdict(True), {"unsafe": True, "categories": [], "probability": None}),
    (Answer((Quad("a", "b", "c", "d"),)), {"quads": [["a", "b", "c", "d"]], "malformed": 0}),
    (Message("user", "a"), {"role": "user", "text": "a", "before": "", "after": ""}),
    (Example(DIALOGUE, "gold", "c"), {"input": INPUT_JSON, "gold": "gold", "cluster": "c", "tags": {}}),
]
RECORDS = [record for record, _ in RECORDS_AND_JSON]


def extend_record(record):
    """Return `record` as an instance of an unrelated class that has two more fields with defaults."""
    values = {record_field.name: getattr(record, record_field.name) for record_field in fields(record)}
    new_fields = [("language", str, field(default="")), ("extras", dict, field(default_factory=dict))]
    return make_dataclass("Renamed", [*values, *new_fields])(**values)


@pytest.mark.parametrize(("record", "expected_json"), RECORDS_AND_JSON)
def test_compute_digest_hashes_format_1_json(record, expected_json):
    expected_digest = hashlib.sha256(json.dumps(expected_json, sort_keys=True).encode()).hexdigest()[:16]
    assert compute_digest(record) == expected_digest


@pytest.mark.parametrize("record", RECORDS)
def test_compute_digest_ignores_class_name_and_new_default_fields(record):
    assert compute_digest({"nested": [extend_record(record)]}) == compute_digest({"nested": [record]})


@pytest.mark.parametrize("record", RECORDS)
def test_compute_digest_includes_new_field_that_is_set(record):
    assert compute_digest(replace(extend_record(record), language="ru")) != compute_digest(record)


def test_compute_digest_includes_default_fields_of_other_dataclasses():
    record_class = make_dataclass("Label", [("value", int, field(default=0))])
    assert compute_digest(record_class()) == compute_digest({"value": 0})
