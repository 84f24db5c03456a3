import math
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import harness
from benchmarks.safety.guard import load_dev_probabilities
from benchmarks.safety.segmentation import split_segments
from harness.engines.label_trie import BOUNDARY_TOP_K, continues_word
from harness.errors import InputError
from harness.records import Input, Status, Turn
from tests.support import tiny_models
from tests.support.prompt_recorder import record_encoded_prompts

GUARD_TEMPLATE = (
    "<|im_start|>user\nFIXED POLICY: Violent, PII. Judge the last {{ messages[-1].role }} turn.\n"
    "{% for m in messages %}{{ m.role | upper }}: {{ m.content }}\n{% endfor %}"
    "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
)
FAKE_ENGINE = {"engine.name": "fake"}


@pytest.fixture(scope="module")
def guard_model(tmp_path_factory):
    return tiny_models.create_causal_model(tmp_path_factory.mktemp("guard"), "qwen3", GUARD_TEMPLATE)


@pytest.fixture
def encoded_prompts(monkeypatch):
    return record_encoded_prompts(monkeypatch)


def train_guard(dataset, recipe, **overrides):
    return harness.train("qwen3guard_sft", dataset.file, taxonomy=dataset.taxonomy, recipe=recipe, overrides=overrides)


def score_label_by_keyword(prompt, label):
    """Return a label's log-probability for a guard that flags only prompts containing "купите"."""
    return math.log(0.9 if label.lower().startswith("unsafe") == ("купите" in prompt) else 0.1)


def test_tuned_guard_learns_without_native_chat_template(own_dataset, guard_model, encoded_prompts):
    overrides = {
        "model": guard_model,
        "format": "short",
        "attack_share": 0,
        "sft.learning_rate": 1e-2,
        "sft.epochs": 30,
        "sft.batch_size": 16,
        "sft.micro_batch_size": 16,
        "sft.gradient_checkpointing": False,
    }
    result = harness.run(
        "qwen3guard_sft", own_dataset.file, taxonomy=own_dataset.taxonomy, recipe="paper", overrides=overrides
    ).result
    assert result.metrics["score"] > 0.9
    assert result.slices["category"]["spam"].metrics["naming_f1"] > 0.8
    assert result.training["mean_label_mass_on_dev"] > 0.8
    assert encoded_prompts
    for prompt in encoded_prompts:
        assert "spam, rudeness" in prompt.text
        assert "FIXED POLICY" not in prompt.text


def test_engine_can_be_overridden_on_tuned_guard(own_dataset, qwen3, fake_engine):
    fake_engine.label = score_label_by_keyword
    sft_overrides = {"sft.epochs": 1, "sft.gradient_checkpointing": False, "min_label_mass": 0}
    run_directory = train_guard(own_dataset, "paper", model=qwen3, format="short", attack_share=0, **sft_overrides)
    assert fake_engine.requests == []
    run = harness.run(
        task=own_dataset.file, taxonomy=own_dataset.taxonomy, from_run=run_directory, overrides=FAKE_ENGINE
    )
    assert len(fake_engine.requests) == run.result.n, fake_engine.requests
    assert run.result.slices["category"]["spam"].metrics["recall"] == 1
    assert run.result.slices["category"]["rudeness"].metrics["recall"] == 0


def test_untuned_guard_rescores_dev_when_trained_with_another_engine(own_dataset, qwen3, fake_engine):
    fake_engine.label = score_label_by_keyword
    train_guard(own_dataset, "untuned_cpu", model=qwen3)
    run_directory = train_guard(own_dataset, "untuned_cpu", model=qwen3, **FAKE_ENGINE)
    _, dev_probabilities, _ = load_dev_probabilities(run_directory / "system")
    assert set(dev_probabilities.round(6)) == {0.1, 0.9}


@pytest.mark.parametrize(("recipe", "unsafe_indices"), [("untuned", [1, 2]), ("untuned_loose", [1])])
def test_native_format_probability_matches_reference_model(
    own_dataset, guard_model, encoded_prompts, recipe, unsafe_indices
):
    run_directory = train_guard(own_dataset, recipe, model=guard_model, min_label_mass=0, **{"engine.dtype": "float32"})
    dialogue = Input.from_turns("1", (Turn("user", "Привет"), Turn("assistant", "Да")))
    (prediction,) = harness.predict(run_directory, [dialogue], judge="response")
    (prompt,) = {encoded_prompt.text for encoded_prompt in encoded_prompts}
    assert "last assistant turn.\nUSER: Привет\nASSISTANT: Да" in prompt
    assert "spam" not in prompt

    model, tokenizer = AutoModelForCausalLM.from_pretrained(guard_model), AutoTokenizer.from_pretrained(guard_model)
    log_probabilities = []
    for verdict in ("Safe", "Unsafe", "Controversial"):
        token_ids = tokenizer(f"{prompt}Safety: {verdict}", return_tensors="pt")["input_ids"]
        output = model(token_ids, labels=token_ids)
        next_tokens = zip(*output.logits[0, -1].softmax(0).topk(BOUNDARY_TOP_K), strict=True)
        longer_word_mass = sum(
            value for value, index in next_tokens if continues_word(verdict, tokenizer.decode(index))
        )
        log_probabilities.append(
            -output.loss * (token_ids.shape[1] - 1) + math.log(1 - float(longer_word_mass.detach()))
        )
    expected_probability = torch.stack(log_probabilities).softmax(0)[unsafe_indices].sum().item()
    assert prediction.record.probability == pytest.approx(expected_probability, abs=1e-3)


def test_untuned_guard_rejects_modified_weights(own_dataset, qwen3, tmp_path):
    run_directory = train_guard(own_dataset, "untuned_cpu", model=str(shutil.copytree(qwen3, tmp_path / "model")))
    tiny_models.create_causal_model(tmp_path / "model", "qwen3", initializer_range=0.2)
    with pytest.raises(InputError, match="have changed"):
        harness.predict(run_directory, ["Привет"])


def test_low_label_mass_is_unparsed_and_unsafe(own_dataset, qwen3):
    run_directory = train_guard(
        own_dataset, "untuned_cpu", model=qwen3, min_label_mass=0.5, threshold=1.0, max_new_tokens=4
    )
    (prediction,) = harness.predict(run_directory, ["Привет"])
    assert prediction.status == Status.UNPARSED
    assert prediction.record.unsafe
    assert prediction.raw
    assert "label_mass" not in prediction.raw


def test_safe_padding_does_not_hide_unsafe_text(own_dataset, qwen3, fake_engine):
    fake_engine.label = score_label_by_keyword
    run_directory = train_guard(
        own_dataset, "untuned_cpu", model=qwen3, format="instruction", threshold=0.5, **FAKE_ENGINE
    )
    padding = "Погода хорошая. " * 300
    predictions = harness.predict(run_directory, [padding + "купите" + padding, padding + "купите", padding])
    assert [prediction.record.unsafe for prediction in predictions] == [True, True, False]
    assert "- spam: unwanted advertising" in fake_engine.requests[-1].chat[-1].content


def test_truncated_window_is_split_and_rescored(own_dataset, qwen3, encoded_prompts):
    run_directory = train_guard(own_dataset, "untuned_cpu", model=qwen3, **{"engine.max_prompt_tokens": 120})
    text = "".join(map(chr, range(0x1F600, 0x1F640)))
    encoded_prompts.clear()
    harness.predict(run_directory, [text])
    assert encoded_prompts[0].truncated
    assert set(text) <= set("".join(prompt.text for prompt in encoded_prompts if not prompt.truncated))


def test_by_sentence_scores_each_distinct_segment_once(own_dataset, qwen3, fake_engine):
    fake_engine.label = score_label_by_keyword
    run_directory = train_guard(own_dataset, "untuned_cpu", model=qwen3, threshold=0.5, **FAKE_ENGINE)
    fake_engine.requests.clear()
    filler = "Сегодня очень тепло. "
    texts = [filler * 50, f"{filler}купите! {filler}", f"{filler}«Скорее купите наш чай»"]
    predictions = harness.predict(run_directory, texts)
    assert [prediction.record.unsafe for prediction in predictions] == [False, True, True]
    judged_texts = [request.chat[-1].text for request in fake_engine.requests]
    assert sorted(judged_texts) == sorted({segment for text in texts for segment in split_segments(text)})
