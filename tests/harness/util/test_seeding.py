"""Derived seeds keep the values of version 0.1.0: published scores and cached server answers depend on them."""

from dataclasses import dataclass

import pytest

from harness.engines.contract import build_chat
from harness.records import Status, Turn
from harness.util.seeding import derive_seed


@pytest.mark.parametrize(
    ("parts", "expected_seed"),
    [
        ((0,), 41049182580110705),
        ((0, 1), 46666290180431037),
        ((2**55 + 1, 3), 58231444526895161),
        ((0, "楼下的面馆很好吃"), 10539806201187171),
        ((7, "emojis", "Где купить чай?"), 48375856583853415),
        ((0, "it's"), 69413461680243987),
        ((0, "\"a\" 'b'\\\n\t\u200b😀"), 15321790876321171),
        ((0, ""), 3958934431476521),
        ((0, "spam", True), 23795055843537820),
        ((0, "spam", False, 8), 17412751998950339),
    ],
)
def test_derive_seed_of_scalars_is_unchanged(parts, expected_seed):
    assert derive_seed(*parts) == expected_seed


def test_derive_seed_of_chat_is_unchanged():
    messages = build_chat(
        "Label the post.", "Example: {example}\nPost: {text}\nAnswer:", "楼下的面馆很好吃", example="it's"
    )
    assert derive_seed(0, messages) == 5179320598142378


def test_derive_seed_of_single_message_chat_is_unchanged():
    assert derive_seed(0, build_chat("", "{text}", "hello")[1:]) == 22316276984654120


@dataclass
class ExtendedMessage:
    text: str
    role: str
    name: str | None = None
    before: str = ""
    after: str = ""


def test_derive_seed_ignores_class_name_field_order_and_new_default_field():
    assert derive_seed(0, (ExtendedMessage("hello", "user"),)) == 22316276984654120


def test_derive_seed_includes_new_field_that_is_set():
    assert derive_seed(0, (ExtendedMessage("hello", "user", name="tool"),)) != 22316276984654120


@pytest.mark.parametrize("part", [object(), Status.OK, Turn("user", "hello"), {1}])
def test_derive_seed_rejects_type_without_explicit_encoding(part):
    with pytest.raises(TypeError, match=f"type {type(part).__name__}"):
        derive_seed(0, part)
