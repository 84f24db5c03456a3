import random

import numpy as np
import pytest

import harness
from harness.data.leakage import LeakageFilter, TrigramSets, find_duplicates, find_near_duplicates
from harness.data.sources import DataDirectory
from harness.data.table_writer import write_table
from harness.registry import open_task

POST = "楼下那家新开的面馆味道真不错，就是每天中午排队的人实在太多了"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (POST, True),
        (POST.replace("，", " , ") + "！！😀", True),
        (POST.replace("面馆", "饭馆"), True),
        ("今天聊点别的事情。" * 3 + POST + "以上内容转自朋友圈，大家随便看看就好，不用当真", True),
        ("楼下那家新开的理发店关门了", False),
    ],
)
def test_find_near_duplicates_matches_equal_and_similar_texts(text, expected):
    assert find_near_duplicates(TrigramSets.from_texts([text]), TrigramSets.from_texts([POST]))[0].tolist() == [
        expected
    ]


def test_find_duplicates_distinguishes_texts_without_letters():
    assert find_duplicates(["😀", "😭", "？", "😀"]).tolist() == [False, False, False, True]


_LETTERS = "etaoinshrdlucm"
_VOCABULARY = ["".join(random.Random(seed).choices(_LETTERS, k=2 + seed % 7)) for seed in range(2000)]
CANNED_REPLY = "Thank you for contacting our support team. We are open daily from nine to nine. Please rate this reply."
QUESTIONS = [
    "Where is my order?",
    "How do I return a kettle?",
    "You are a useless bot.",
    "Buy my new course!",
    "I need a receipt.",
    "Do you deliver to Leeds?",
    "Follow my channel!",
    "When does the depot open?",
    "Is the blue one in stock?",
    "What a clumsy shop this is.",
]


def generate_texts(count, word_count, seed=0, vocabulary=_VOCABULARY):
    rng = random.Random(seed)
    return [" ".join(rng.choices(vocabulary, k=word_count)) for _ in range(count)]


def find_leaks(training_texts, held_out_texts):
    mask, _ = find_near_duplicates(TrigramSets.from_texts(training_texts), TrigramSets.from_texts(held_out_texts))
    return mask.nonzero()[0].tolist()


def test_find_near_duplicates_agrees_with_brute_force():
    def get_trigrams(text):
        letters = text.replace(" ", "")
        return {letters[index : index + 3] for index in range(len(letters) - 2)}

    def is_match(a, b):
        return 2 * len(a & b) / (len(a) + len(b)) >= 0.8 or (len(b) >= 20 and len(a & b) / len(b) >= 0.9)

    rng = random.Random(0)
    held_out_texts = [text for size in (2, 4, 8, 40) for text in generate_texts(60, size, seed=size)]
    training_texts = [
        "".join(rng.choice(_LETTERS) if rng.random() < 0.05 else letter for letter in text) + suffix
        for text in held_out_texts
        for suffix in ("", generate_texts(1, 10, seed=text)[0])
    ]
    held_out_sets = list(map(get_trigrams, held_out_texts))
    expected = [
        index
        for index, trigrams in enumerate(map(get_trigrams, training_texts))
        if any(is_match(trigrams, held_out) for held_out in held_out_sets)
    ]
    assert 100 < len(expected) < 400
    assert find_leaks(training_texts, held_out_texts) == expected


@pytest.mark.parametrize(
    "template",
    [
        "user: {}\nassistant: " + CANNED_REPLY,
        f"system: {CANNED_REPLY}\nuser: {{}}",
        f"{CANNED_REPLY} {{}} {CANNED_REPLY}",
    ],
    ids=["reply", "system prompt", "template"],
)
@pytest.mark.parametrize("questions", [QUESTIONS, generate_texts(800, 5)], ids=["small", "large"])
def test_boilerplate_is_no_leak_but_its_content_is(template, questions):
    texts = [template.format(question) for question in questions]
    held_out_texts = [*texts[:2], template.format("👍")]
    copies = [texts[0].upper(), template.format(questions[1] + "s")]
    assert find_leaks([*copies, *texts[2:]], held_out_texts) == [0, 1]


def test_frequent_questions_with_frequent_replies_match_by_question():
    replies = [f"{text} {CANNED_REPLY}" for text in generate_texts(10, 2)]
    questions = generate_texts(30, 5, seed=1)
    training_texts = [f"{question} {reply}" for question in questions for reply in replies]
    assert find_leaks(training_texts, [training_texts[0] + "s"])[-1] < len(replies)


def test_held_out_text_is_found_in_each_of_many_wrappers():
    wrapped_texts = [f"{prefix} {CANNED_REPLY}" for prefix in generate_texts(40, 30)]
    assert find_leaks(wrapped_texts, [CANNED_REPLY]) == list(range(40))


@pytest.mark.parametrize("vocabulary_size", [100, 2000])
def test_long_texts_leak_only_by_embedding(vocabulary_size):
    vocabulary = _VOCABULARY[:vocabulary_size]
    training_texts = generate_texts(40, 1700, vocabulary=vocabulary)
    held_out_texts = generate_texts(40, 8, 1, vocabulary) + generate_texts(2, 1700, 2, vocabulary)
    training_texts[7] = f"{training_texts[7][:5000]} {held_out_texts[3]} {training_texts[7][5000:]}"
    training_texts[9] = held_out_texts[-1][100:]
    assert find_leaks(training_texts, held_out_texts) == [7, 9]


def test_every_numbered_copy_is_found():
    texts = [f"Win a free prize today, just follow the link and enter the code {number}" for number in range(3000)]
    assert len(find_leaks(texts[1:], texts[:1])) == 2999
    assert find_duplicates(texts).sum() == 2999


@pytest.mark.parametrize("array_names", [("hashes", "sizes"), None], ids=["format 1", "current"])
def test_stored_trigrams_detect_overlap(tmp_path, array_names):
    texts = [f"{question} {CANNED_REPLY}" for question in generate_texts(100, 4)]
    TrigramSets.from_texts([POST, *texts[:80]]).save(path := tmp_path / "seen.npz")
    with np.load(path) as archive:
        arrays = {name: archive[name] for name in array_names or archive}
    np.savez(path, **arrays)
    held_out = TrigramSets.from_texts([POST.replace("面馆", "饭馆"), *texts[79:]])
    assert find_near_duplicates(TrigramSets.load(path), held_out)[1].nonzero()[0].tolist() == [0, 1]


def test_trigram_hashes_equal_those_of_format_1():
    assert TrigramSets.from_texts(["A, b 面!"]).trigrams.indices.tolist() == [336889087914]


@pytest.mark.parametrize("shared_column", ["assistant", "system"])
def test_run_removes_no_dialogue_for_a_shared_turn(tmp_path, shared_column):
    rows = [
        {"user": question, shared_column: CANNED_REPLY, "label": index % 2} for index, question in enumerate(QUESTIONS)
    ]
    write_table(path := tmp_path / "dialogues.csv", rows)
    result = harness.run("tfidf", path).result
    assert (result.leakage.removed, result.leakage.overlap, result.n) == (0, 0, 2)


@pytest.mark.parametrize(
    ("task_name", "expected"), [("state_toxicn", 7), ("ccl25", 6), ("ru_safety", 10), ("ru_sensitive", 3)]
)
def test_removed_counts_of_built_in_tasks(real_data, task_name, expected):
    task = open_task(task_name, DataDirectory(), {})
    held_out_texts = [text for split in ("dev", *task.test_splits) for text in task.get_held_out_texts(split)]
    assert len(find_leaks([item.text for item in task.get_inputs("train")], held_out_texts)) == expected


@pytest.fixture
def leakage_filter():
    leakage_filter = LeakageFilter(TrigramSets.from_texts([POST]))
    assert leakage_filter.admit("train", ["first text", POST, "second text"], str) == ["first text", "second text"]
    return leakage_filter


def test_admit_records_removed_count_and_training_texts(leakage_filter):
    assert leakage_filter.removed == {"train": 1}
    assert len(leakage_filter.get_training_trigrams()) == 2


@pytest.mark.parametrize("text", ["first text", "second text"])
def test_set_training_texts_accepts_any_admitted_text(leakage_filter, text):
    leakage_filter.set_training_texts([])
    leakage_filter.set_training_texts([text])
    assert (
        leakage_filter.get_training_trigrams().trigrams.indices.tolist()
        == TrigramSets.from_texts([text]).trigrams.indices.tolist()
    )


@pytest.mark.parametrize("text", [POST, "third text"], ids=["removed", "unknown"])
def test_set_training_texts_rejects_unadmitted_text(leakage_filter, text):
    with pytest.raises(ValueError, match="1 of 2 texts were never admitted, the first at index 1"):
        leakage_filter.set_training_texts(["first text", text])
    assert len(leakage_filter.get_training_trigrams()) == 2


def test_train_on_ccl25_removes_state_toxicn_test_posts(real_data):
    leakage = harness.run("tfidf", "state_toxicn", train_on="ccl25").result.leakage
    assert leakage.removed >= 791
    assert leakage.overlap == 0


def test_run_from_trained_system_marks_overlap_as_leaked(real_data, cli, tmp_path):
    run_directory = harness.train("tfidf", "state_toxicn")
    result = cli("run", "--from", run_directory, "--task", "ccl25", "--split", "test2", "--json")
    assert result.status == 1
    assert "leaked" in result.json["marks"]
    assert result.json["leakage"]["overlap"] > 1300
    assert cli("submit", run_directory, "--split", "test2", "-o", tmp_path / "entry.txt").status == 1
    assert not (tmp_path / "entry.txt").exists()


def test_data_check_reports_known_overlaps(real_data, cli):
    report = cli("data", "check", "state_toxicn", "--json").json["state_toxicn"]
    identical = {row["found_in"]: row["identical"] for row in report["overlaps"]}
    assert identical == {"state_toxicn train+dev": 0, "ccl25 train+dev": 791, "ToxiCN": 1590}
    assert report["oddities"]["group and hateful disagree"] == 28
