"""On a GPU, a job's arguments reach the worker as JSON. These tests check that path without training."""

import dataclasses
import functools
import inspect
import json
import pkgutil
from collections.abc import Mapping

import pytest

import harness
from harness.training import stages
from harness.training.launcher import serialize_job
from harness.training.worker import call_job
from tests.support.custom_dataset import write_custom_dataset


class _JobCapturedError(Exception):
    """Stops training at the job under test."""


def normalize_containers(value):
    """Convert plain tuples to lists, since jobs take any `Sequence`. Keep record types and the order of mappings."""
    if dataclasses.is_dataclass(value):
        return type(value), normalize_containers(vars(value))
    if isinstance(value, Mapping):
        return [(key, normalize_containers(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        items = list(map(normalize_containers, value))
        return (type(value), items) if hasattr(value, "_fields") else items
    return value


@pytest.fixture
def assert_round_trip(monkeypatch):
    """Train a system up to its first job in `module`, and check the arguments that a worker would decode."""

    def check_job(module, system, task, overrides, **options):
        jobs, decoded_arguments = [], {}

        def capture_job(function, arguments, hardware, output_directory):
            if function.startswith(f"{module}:"):
                jobs.append((function, {**arguments, "output_directory": output_directory, "hardware": hardware}))
                raise _JobCapturedError

        monkeypatch.setattr(stages, "launch_job", capture_job)
        with pytest.raises(_JobCapturedError):
            harness.train(system, task, recipe="cpu", overrides=overrides, **options)
        ((function, arguments),) = jobs

        @functools.wraps(pkgutil.resolve_name(function))
        def record_arguments(**keywords):
            decoded_arguments.update(keywords)

        monkeypatch.setattr(function.replace(":", "."), record_arguments)
        call_job(json.loads(json.dumps(serialize_job(function, arguments))))
        expected_call = inspect.signature(record_arguments).bind(**arguments)
        expected_call.apply_defaults()
        assert decoded_arguments.keys() == expected_call.arguments.keys()
        for name, value in expected_call.arguments.items():
            assert normalize_containers(decoded_arguments[name]) == normalize_containers(value), name

    return check_job


def test_sft_job_arguments_round_trip(assert_round_trip, qwen2, bert):
    assert_round_trip("harness.training.sft", "srag_mav", "toxicn_sample", {"model": qwen2, "retrieval.model": bert})


def test_classifier_job_arguments_round_trip(assert_round_trip, real_data, bert):
    overrides = {"classifier.model": bert, "pseudo_labels": None, "extractor": None, "rl": None}
    assert_round_trip("harness.training.classifier", "dca_sft_rl", "toxicn_sample", overrides)


def test_rl_job_arguments_round_trip(assert_round_trip, real_data, qwen2):
    overrides = {"classifier": None, "pseudo_labels": None, "constrained": False, "extractor.model": qwen2}
    assert_round_trip("systems.dca_sft_rl.rl_stage", "dca_sft_rl", "toxicn_sample", overrides)


def test_span_encoder_job_arguments_round_trip(assert_round_trip, real_data, bert):
    overrides = {"model": bert, "lexicon": True, "post_labels": "all"}
    assert_round_trip("systems.span_encoder.training", "span_encoder", "toxicn_sample", overrides)


def test_guard_encoder_job_arguments_round_trip(assert_round_trip, bert, tmp_path):
    dataset = write_custom_dataset(tmp_path)
    overrides = {"model": bert}
    assert_round_trip(
        "systems.guard_encoder.network", "guard_encoder", dataset.file, overrides, taxonomy=dataset.taxonomy
    )
