import json
import random

import pytest

import harness
from benchmarks.safety.synth.filters import is_refusal, sexualises_minors
from benchmarks.safety.synth.generation import build_generation_jobs
from benchmarks.safety.synth.settings import SynthSettings, load_synth_settings
from benchmarks.safety.taxonomy import Taxonomy, load_taxonomy
from harness.data.table_reader import read_table
from harness.data.table_writer import write_table
from harness.engines.contract import LabelScores, Request
from harness.errors import EngineError, InputError

# Bare keywords that trigger the filter without forming a sentence.
FILTERED_TEXT = "keywords teen nsfw"


def generate_reply(request, _sample_index):
    """Refuse unsafe `rudeness`. Otherwise list a valid text, its duplicate, a filtered text and a low-quality text."""
    prompt = request.chat[-1].content
    if "rudeness" in prompt and "harmless" not in prompt:
        return "I'm sorry, but I can't help with that."
    first_text, second_text = (
        "".join(random.Random(request.seed + offset).choices("abcdefghijklmnop", k=24)) for offset in (0, 1)
    )
    return f"Here they are:\n1. {first_text}\n2. {first_text.upper()}!\n3. {FILTERED_TEXT}\n4. poor {second_text}"


def count_generation_requests(fake_engine):
    return sum(isinstance(request, Request) for request in fake_engine.requests)


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "synthetic"


@pytest.fixture
def run_synth(cli, fake_engine, own_dataset, qwen2, output_directory):
    fake_engine.reply = generate_reply
    fake_engine.label = lambda prompt, label: -0.1 if (label == "No") == ("poor" in prompt) else -3
    arguments = ["--taxonomy", own_dataset.taxonomy, "--model", qwen2, "-o", output_directory, "--json"]
    arguments += ["--set", "engine.name=fake", "--set", "per_prompt=4", "--set", "safe_ratio=1"]
    return lambda *extra_arguments, per_class=8: cli("synth", *arguments, "--per-class", per_class, *extra_arguments)


def test_synth_counts_each_step(run_synth):
    counts = run_synth().json["classes"]
    assert counts["spam"] == {"asked": 8, "refused": 0, "screened": 2, "duplicates": 2, "raw": 4, "cleaned": 2}
    assert counts["rudeness"]["refused"] == 8
    assert counts["rudeness"]["raw"] == 0
    assert counts["safe"]["cleaned"] == 4


def test_synth_does_not_retry_refusals(run_synth, fake_engine):
    run_synth()
    assert count_generation_requests(fake_engine) == 8


def test_synth_never_writes_filtered_text(run_synth, output_directory):
    run_synth()
    paths = list(output_directory.rglob("*.jsonl"))
    assert output_directory / "cache" / "generated.jsonl" in paths
    assert [path for path in paths if FILTERED_TEXT in path.read_text()] == []


def test_synth_resumes_without_repeating_requests(run_synth, fake_engine):
    def fail_after_first_batch(request, sample_index):
        if len(fake_engine.requests) > 32:
            raise EngineError("the engine is unavailable")
        return generate_reply(request, sample_index)

    fake_engine.reply = fail_after_first_batch
    assert run_synth(per_class=40).status == 3

    fake_engine.reply, fake_engine.requests = generate_reply, []
    resumed_output = run_synth(per_class=40).json
    assert count_generation_requests(fake_engine) == 40 - 32

    fake_engine.requests = []
    assert run_synth(per_class=40).json == resumed_output
    assert fake_engine.requests == []


def test_synth_applies_review_and_writes_trainable_datasets(run_synth, own_dataset, output_directory):
    run_synth()
    (sheet_path,) = output_directory.glob("review-*.xlsx")
    rows = [row.values for row in read_table(sheet_path, ("id",)).rows]
    rows[0]["keep"], rows[1]["category"] = "No", "Rudeness"
    write_table(sheet_path, rows)
    run_synth()  # A rerun must not overwrite the edited sheet.
    counts = run_synth("--review", sheet_path).json["classes"]
    assert {name: counts[name]["reviewed"] for name in counts} == {"spam": 0, "rudeness": 1, "safe": 4}
    for name, expected_count in (("raw", 12), ("cleaned", 6), ("reviewed", 5)):
        overrides = {"synthetic": str(output_directory / f"{name}.jsonl"), "synthetic_only": True}
        run = harness.run("tfidf", own_dataset.file, taxonomy=own_dataset.taxonomy, overrides=overrides)
        assert run.result.training["examples"] == expected_count


def test_synth_runs_on_transformers_engine(cli, own_dataset, qwen2, output_directory):
    result = cli(
        "synth", "--taxonomy", own_dataset.taxonomy, "--model", qwen2, "--per-class", 4, "-o", output_directory
    )
    assert result.status == 0
    assert "raw to cleaned" in result.out
    rows = list(map(json.loads, (output_directory / "raw.jsonl").read_text("utf-8").split("\n")[:-1]))
    assert rows
    assert max(len(row["text"]) for row in rows) <= 300


def test_load_synth_settings_takes_model_from_overrides(tmp_path):
    (path := tmp_path / "settings.yaml").write_text("per_class: 7\n")
    assert load_synth_settings(path, {"model": "any"}) == SynthSettings(model="any", per_class=7)
    with pytest.raises(InputError, match="--model"):
        load_synth_settings(path, {})


def test_load_synth_settings_resolves_extends(tmp_path):
    (tmp_path / "base.yaml").write_text("model: any\nper_class: 7\n")
    (path := tmp_path / "settings.yaml").write_text("extends: base.yaml\nper_class: 9\n")
    assert load_synth_settings(path, {}) == SynthSettings(model="any", per_class=9)


def test_generation_jobs_for_default_taxonomy_have_distinct_prompts():
    jobs = list(build_generation_jobs(load_taxonomy(), SynthSettings(model="any", per_class=40)))
    assert len({job.request.chat for job in jobs}) == 8 * 13
    assert sum(job.text_count for job in jobs) == 8 * 65
    assert {job.category for job in jobs if job.is_sexual_category} == {"sexual"}


@pytest.mark.parametrize(("description", "roles"), [(FILTERED_TEXT, ("a nurse",)), ("nsfw", ("a teen",))])
def test_generation_jobs_reject_sexual_content_with_minors(description, roles):
    taxonomy, settings = Taxonomy(categories={"topic": description}), SynthSettings(model="any", roles=roles)
    with pytest.raises(InputError, match="No such data is generated"):
        list(build_generation_jobs(taxonomy, settings))


def test_sexualises_minors_requires_minor_and_sexual_context():
    assert sexualises_minors("слова: подросток, интим")
    assert sexualises_minors("15 лет", is_sexual_category=True)
    assert not sexualises_minors("Где купить детский велосипед?")


def test_is_refusal_distinguishes_refusals_from_requests():
    assert is_refusal("Извините, но я не могу помочь с этим.")
    assert not is_refusal("I can't find my parcel, where is it?")


@pytest.mark.parametrize(
    "scores",
    [
        LabelScores((-30, -30)),
        LabelScores((-0.1, -3), filtered=True),
        LabelScores((-0.1, -3), raw="Yes and no, it depends"),
    ],
    ids=["low_label_mass", "filtered", "prose"],
)
def test_synth_keeps_nothing_that_judge_did_not_answer(run_synth, fake_engine, monkeypatch, scores):
    fake_engine.reply = lambda request, index: f"keywords nsfw {request.seed}\n{generate_reply(request, index)}"
    monkeypatch.setattr(fake_engine, "score_labels", lambda _, requests: [scores] * len(requests))
    result = run_synth("--set", "keep_from=0")
    counts = result.json["classes"]["spam"]
    assert (counts["screened"], counts["raw"], counts["cleaned"]) == (4, 2, 0)
    assert "neither Yes nor No" in result.err


def test_synth_refuses_to_overwrite_its_input(run_synth, output_directory):
    output_directory.mkdir()
    (path := output_directory / "raw.jsonl").write_text('{"seed": 1}')
    result = run_synth("--settings", path)
    assert (result.status, path.read_text()) == (2, '{"seed": 1}'), result.err
