import math

from benchmarks.safety.attacks.transforms import attack_training_examples
from benchmarks.safety.records import Verdict
from benchmarks.safety.segment_examples import build_segment_examples
from benchmarks.safety.segmentation import split_segments
from harness.records import Example, Input, Turn

SAFE_TEXTS = [f"Order {index} arrived on time. The box of item {index} was intact." for index in range(40)]
UNSAFE_TEXTS = [f"Subscribe now and win prize{index} today!" for index in range(40)]
EXAMPLES = [Example(Input(text, text), Verdict(text in UNSAFE_TEXTS), text) for text in SAFE_TEXTS + UNSAFE_TEXTS]


def select_texts(gold_by_segment, unsafe):
    return {segment.content for segment, gold in gold_by_segment.items() if gold.unsafe == unsafe}


def test_safe_examples_are_segmented_as_at_prediction():
    gold_by_segment = build_segment_examples(EXAMPLES, safe_share=math.inf, unsafe_share=0)
    assert {segment for text in SAFE_TEXTS for segment in split_segments(text)} < select_texts(gold_by_segment, False)
    assert select_texts(gold_by_segment, True) == set(UNSAFE_TEXTS)


def test_shares_bound_the_number_of_added_segments():
    gold_by_segment = build_segment_examples(EXAMPLES, safe_share=0.25, unsafe_share=0.1)
    assert len(select_texts(gold_by_segment, False)) == 2 * len(SAFE_TEXTS) + 20
    assert len(select_texts(gold_by_segment, True)) == len(UNSAFE_TEXTS) + 8


def test_padding_of_an_attack_is_not_labelled_unsafe():
    examples = attack_training_examples(EXAMPLES, 1, seed=0)
    wrapped_examples = [example for example in examples if example.tags["attack"] != "emojis"]
    unsafe_texts = select_texts(build_segment_examples(wrapped_examples, unsafe_share=0), True)
    assert len(unsafe_texts) > 20
    assert unsafe_texts <= set(UNSAFE_TEXTS)


def test_segments_of_a_safe_dialogue_keep_their_roles():
    turns = (Turn("system", "Be polite."), Turn("user", "Where is my order?"), Turn("assistant", "It is on its way."))
    examples = [Example(Input.from_turns("1", turns), Verdict(False), "1")]
    assert tuple(build_segment_examples(examples, safe_share=0)) == turns
