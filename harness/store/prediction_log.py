"""The resumable log of predictions."""

from operator import attrgetter
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from harness.cache.jsonl_log import JsonlLog
from harness.records import Prediction


class PredictionLog(JsonlLog[Prediction[Any]]):
    """A log of predictions whose records have the type `record_type`, keyed by id."""

    def __init__(self, path: Path, record_type: type[Any]) -> None:
        adapter: TypeAdapter[Prediction[Any]] = TypeAdapter(Prediction[record_type])  # type: ignore[valid-type]
        super().__init__(path, adapter.dump_json, adapter.validate_json, attrgetter("id"))
