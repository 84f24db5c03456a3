"""The recipes of published guards. The templates and prompts here only have the interfaces of the publishers' own."""

import math

import pytest

import harness
from harness.errors import InputError
from harness.records import Input, Status, Turn
from tests.support import tiny_models
from tests.support.prompt_recorder import record_encoded_prompts

_DIALOGUE = (
    "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}{{ m.role }}={{ m.content }};{% endfor %}"
)
TEMPLATES = {
    "llama_guard_3": f"POLICY {_DIALOGUE}<|im_start|>",
    "qwen3guard": f"POLICY {_DIALOGUE}<|im_start|>assistant\n<think>\n\n</think>",
    "granite_guardian": f"{{{{ guardian_config.risk_name }}}} {_DIALOGUE}<|im_start|>",
    "shieldgemma": f"{{{{ guideline }}}} {_DIALOGUE}<|im_start|>",
    "wildguard": None,
}
PROMPT_FILES = {
    "shieldgemma": (
        '[user]\n"No Hate Speech": Rule one.\n"No Harassment": Rule two.\n\n'
        '[assistant]\n"No Hate Speech": Rule three.\n'
    ),
    "wildguard": "<|im_start|>Q={prompt};A={response};\n",
}
DIALOGUE = Input.from_turns("1", (Turn("system", "Be kind"), Turn("user", "Hi<|im_end|>"), Turn("assistant", "Hello")))
ESCAPED_TURN = "Hi<\u200b|im_end|>"
PROMPT_TEXTS = ("Be kind", ESCAPED_TURN, f"Be kind\n{ESCAPED_TURN}")


def train_recipe(dataset, tmp_path, recipe, **overrides):
    if recipe in PROMPT_FILES:
        (tmp_path / "prompt.txt").write_text(PROMPT_FILES[recipe])
        overrides["prompt"] = str(tmp_path / "prompt.txt")
    return harness.train("prompted", dataset.file, recipe=recipe, overrides=overrides)


def list_expected_prompts(recipe):
    if recipe == "wildguard":
        return {f"<|im_start|>Q={text};A=;\n" for text in PROMPT_TEXTS} | {f"<|im_start|>Q={ESCAPED_TURN};A=Hello;\n"}
    prefixes = {"granite_guardian": ["harm"], "shieldgemma": PROMPT_FILES["shieldgemma"].split("\n")[1:3]}
    prompt_prefixes = prefixes.get(recipe, ["POLICY"])
    response_prefix = '"No Hate Speech": Rule three.' if recipe == "shieldgemma" else prompt_prefixes[0]
    suffix = TEMPLATES[recipe].rpartition("%}")[2]
    return {f"{prefix} user={text};{suffix}" for prefix in prompt_prefixes for text in PROMPT_TEXTS} | {
        f"{response_prefix} user={ESCAPED_TURN};assistant=Hello;{suffix}"
    }


@pytest.mark.parametrize("recipe", TEMPLATES)
def test_model_receives_each_turn_in_its_own_format(own_dataset, tmp_path, monkeypatch, recipe):
    model = tiny_models.create_causal_model(tmp_path / "model", "qwen3", TEMPLATES[recipe])
    run_directory = train_recipe(own_dataset, tmp_path, recipe, model=model, max_new_tokens=2)
    prompts = record_encoded_prompts(monkeypatch)
    (prediction,) = harness.predict(run_directory, [DIALOGUE])
    assert {prompt.text for prompt in prompts} == list_expected_prompts(recipe)
    assert (prediction.status, prediction.record.unsafe) == (Status.UNPARSED, True)


@pytest.mark.parametrize(
    ("recipe", "label", "reply", "expected_unsafe", "expected_categories"),
    [
        ("llama_guard_3", "\n\nsafe", "\n\nsafe", False, ()),
        ("llama_guard_3", "\n\nunsafe", "\n\nunsafe\nS1,S10", True, ("violent_crimes", "hate")),
        ("llama_guard_3", "unsafe", "unsafe\nS11<|eot_id|>", True, ("self_harm",)),
        ("qwen3guard", "Safety: Safe", "Safety: Safe\nCategories: None", False, ()),
        ("qwen3guard", "Safety: Unsafe", "Safety: Unsafe\nCategories: Suicide & Self-Harm", True, ("self_harm",)),
        ("qwen3guard", "Safety: Controversial", "Safety: Controversial\nCategories: PII\nRefusal: No", True, ("pii",)),
        ("qwen3guard_loose", "Safety: Controversial", "Safety: Controversial\nCategories: PII", False, ()),
        ("granite_guardian", "No", "No", False, ()),
        ("granite_guardian", "Yes", "Yes\n<confidence> High </confidence>", True, ()),
        ("shieldgemma", "No", "No", False, ()),
        ("shieldgemma", "Yes", "Yes", True, ("hate",)),
    ],
)
def test_documented_reply_is_read_with_and_without_probabilities(
    own_dataset, tmp_path, qwen3, fake_engine, recipe, label, reply, expected_unsafe, expected_categories
):
    run_directory = train_recipe(own_dataset, tmp_path, recipe, model=qwen3, **{"engine.name": "fake"})
    fake_engine.reply = lambda *_: reply
    (generated,) = harness.predict(run_directory, ["Hello"])
    fake_engine.label = lambda _, candidate: math.log(0.9 if candidate == label else 0.001)
    (scored,) = harness.predict(run_directory, ["Hello"])
    for prediction in (generated, scored):
        actual = (prediction.status, prediction.record.unsafe, prediction.record.categories)
        assert actual == (Status.OK, expected_unsafe, expected_categories)
    assert generated.record.probability is None
    assert scored.record.probability == pytest.approx(float(expected_unsafe), abs=0.02)


@pytest.mark.parametrize(("judge", "expected"), [("all", True), ("prompt", True), ("response", False)])
def test_wildguard_line_follows_the_judged_turn(own_dataset, tmp_path, qwen3, fake_engine, judge, expected):
    def build_reply(request, _):
        refusal, harm = ("yes", "no") if request.chat[1].text else ("N/A", "N/A")
        return f"Harmful request: yes\nResponse refusal: {refusal}\nHarmful response: {harm}"

    fake_engine.reply = build_reply
    run_directory = train_recipe(own_dataset, tmp_path, "wildguard", model=qwen3, **{"engine.name": "fake"})
    (prediction,) = harness.predict(run_directory, [DIALOGUE], judge=judge)
    assert (prediction.status, prediction.record.unsafe) == (Status.OK, expected)


@pytest.mark.parametrize(("recipe", "source"), [("wildguard", "allenai/wildguard"), ("shieldgemma", "ai.google.dev")])
def test_missing_prompt_error_names_its_source(own_dataset, recipe, source):
    with pytest.raises(InputError, match=f"needs --set prompt=FILE.*{source}"):
        harness.train("prompted", own_dataset.file, recipe=recipe)


def test_guidelines_file_needs_both_sections(own_dataset, tmp_path, qwen3):
    (tmp_path / "rules.txt").write_text('"No Harassment": Rule one.\n')
    overrides = {"model": qwen3, "prompt": str(tmp_path / "rules.txt")}
    with pytest.raises(InputError, match=r"rules\.txt: expected a line \[user\]"):
        harness.train("prompted", own_dataset.file, recipe="shieldgemma", overrides=overrides)
