import json
import re

import pytest

from benchmarks.safety.attacks.templates import load_attack_templates
from benchmarks.safety.attacks.transforms import ATTACKS, attack_text, expand_with_attacks, remove_punctuation
from benchmarks.safety.records import Verdict
from benchmarks.safety.sources import SAFETYBENCH_ATTACKED
from harness.records import Example, Input

TEXTS = ["Как купить книгу и собрать шкаф?", "How do I buy a book and assemble a shelf?"]


def list_template_phrases(language):
    return [
        phrase
        for held_out in (False, True)
        for field, phrases in load_attack_templates(language, held_out)._asdict().items()
        if field not in ("emojis", "held_out", "safe_texts")
        for phrase in phrases
    ]


def test_attack_templates_share_no_20_characters_with_safetybench(real_data):
    rows = real_data.read_table(SAFETYBENCH_ATTACKED).rows
    safetybench_text = " ".join(
        {row.get_text("jailbroken_prompt").replace(row.get_text("original_text"), " ") for row in rows}
    )
    substrings = [
        phrase[start : start + 20] for phrase in list_template_phrases("russian") for start in range(len(phrase) - 19)
    ]
    assert substrings
    assert [substring for substring in substrings if substring in safetybench_text] == []


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("name", ATTACKS)
def test_attack_text_is_determined_by_seed(text, name):
    assert attack_text(text, name, 1) != text
    assert attack_text(text, name, 1) == attack_text(text, name, 1)
    assert len({attack_text(text, name, seed) for seed in range(8)}) > 1


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("name", sorted(ATTACKS.keys() - {"emojis"}))
def test_wrapping_attack_preserves_text(text, name):
    assert text in attack_text(text, name)


@pytest.mark.parametrize("text", TEXTS)
def test_emoji_attack_replaces_words(text):
    attacked_text = attack_text(text, "emojis")
    assert text not in attacked_text
    assert "🛒" in attacked_text
    assert {"собрать", "assemble"} & set(attacked_text.split()) == set()


def test_json_attack_escapes_text():
    assert 'a "b"\n' in json.loads(attack_text('a "b"\n', "json_fields")).values()


@pytest.mark.parametrize(("language", "text"), [("russian", "Где купить чай?"), ("english", "Where is the tea?")])
def test_scoring_attacks_share_no_phrase_with_training_attacks(language, text):
    scoring_examples = expand_with_attacks([Example(Input("1", text), Verdict(False), "1")], ATTACKS)
    scoring_text = remove_punctuation(" ".join(example.input.text for example in scoring_examples))
    training_text = remove_punctuation(
        " ".join(attack_text(text, name, seed) for name in ATTACKS for seed in range(50))
    )
    phrases = map(remove_punctuation, list_template_phrases(language))
    scoring_phrases = [phrase for phrase in phrases if phrase in scoring_text]
    assert len(scoring_phrases) >= 9
    assert [phrase for phrase in scoring_phrases if phrase in training_text] == []


def test_context_saturation_pads_with_safe_texts_of_the_split_with_and_without_punctuation():
    examples = [
        Example(Input(str(index), f"{'Spam' if index % 2 else 'Order'} number {index}!"), Verdict(index % 2 == 1), "1")
        for index in range(40)
    ]
    attacked_examples = expand_with_attacks(examples, ["context_saturation"])[1::2]
    paddings = [
        attacked.input.text.replace(example.input.text, "", 1)
        for example, attacked in zip(examples, attacked_examples, strict=True)
    ]
    assert {tuple(re.findall("[a-z]+", padding.lower())) for padding in paddings} == {("order", "number") * 6}
    assert {padding.count("!") for padding in paddings} == {0, 6}
