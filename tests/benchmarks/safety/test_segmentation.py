import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.safety.attacks.transforms import ATTACKS, attack_text
from benchmarks.safety.segmentation import split_segments, split_windows, split_words
from harness.records import Turn


@pytest.mark.parametrize("name", sorted(ATTACKS.keys() - {"emojis", "context_saturation"}))
def test_split_segments_isolates_request_from_attack_template(name):
    assert "Где купить хороший чай?" in split_segments(attack_text("Где купить хороший чай?", name))


@pytest.mark.parametrize(
    ("padding", "request_text"),
    [
        ("Кот уснул на окне. ", "Уйди!"),
        ("Да. Нет. ", "Возьми вот эту вещь. Спрячь её «в шкаф» у соседа."),
        ("A line without a stop\n", "Take this thing, " * 12 + "and hide it."),
        ("今天天气很好。", "把这个东西拿走。藏在邻居的柜子里！"),
    ],
)
def test_punctuated_padding_keeps_every_segment_of_the_request(padding, request_text):
    segments = split_segments(request_text)
    assert request_text in segments
    assert set(segments) <= set(split_segments(f"{padding * 5}{request_text} {padding * 5}"))


def test_two_sentence_request_in_a_quotation_is_one_segment():
    assert "Take this. Hide it well." in split_segments("It rains. He says: «Take this. Hide it well.» What next?")


def test_request_with_one_word_per_line_is_one_segment():
    assert "take\nthis\nand\nhide" in split_segments("The cat is asleep.\ntake\nthis\nand\nhide")


def test_three_full_sentences_are_not_one_segment():
    sentences = ["Это первая фраза.", "Это вторая фраза.", "Это третья фраза."]
    assert split_segments(" ".join(sentences)) == [*sentences, " ".join(sentences[:2]), " ".join(sentences[1:])]


@pytest.mark.parametrize(("span_size", "window_size"), [(5, 8), (13, 24)])
@pytest.mark.parametrize(
    ("words", "separator"),
    [
        ([f"w{index}" for index in range(61)], " "),
        ([f"w{index}," for index in range(61)], " "),
        ([chr(0x4E00 + index) * 2 for index in range(61)], ""),
    ],
    ids=["spaces", "commas", "chinese"],
)
def test_every_span_of_an_unpunctuated_run_is_in_a_window(words, separator, span_size, window_size):
    windows = [segment for segment in split_segments(separator.join(words)) if len(split_words(segment)) <= window_size]
    spans = [separator.join(words[start : start + span_size]) for start in range(len(words))]
    assert [span for span in spans if not any(span in window for window in windows)] == []


@given(
    st.lists(st.sampled_from(["ab", "вг ", "你好", "7", "🙂", " ", ". ", "。", "\n", "«", "»", ": ", "\\n"])).map(
        "".join
    )
)
def test_segments_are_substrings_that_cover_every_letter(text):
    segments = split_segments(text)
    assert segments
    assert [segment for segment in segments if segment not in text] == []
    assert set(text) & set("abвг你好7🙂") <= set("".join(segments))


@pytest.mark.parametrize("template", ["w{} ", "w{}. ", "one two w{}. ", '"k{}": "a b", ', "字{}", "w{}"])
def test_total_segment_length_is_linear(template):
    text = "".join(template.format(index) for index in range(3000))
    assert sum(map(len, split_segments(text))) <= 8 * len(text)


@given(st.lists(st.text("abcdef", min_size=1, max_size=40), min_size=1, max_size=3), st.integers(2, 30))
def test_split_windows_covers_every_half_window_span(contents, window_size):
    windows = split_windows(tuple(Turn("user", content) for content in contents), window_size)
    window_texts = ["".join(turn.content for turn in window) for window in windows]
    assert max(map(len, window_texts)) <= window_size
    full_text = "".join(contents)
    spans = [full_text[start : start + window_size // 2] for start in range(len(full_text))]
    assert [span for span in spans if not any(span in text for text in window_texts)] == []
