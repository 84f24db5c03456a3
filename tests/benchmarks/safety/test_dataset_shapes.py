"""Small, model-labelled files in the shapes of public safety datasets."""

import random
from pathlib import Path

import pytest

from harness.cache.fingerprints import compute_digest
from harness.data.sources import DataDirectory
from harness.data.table_writer import write_table
from harness.errors import InputError
from harness.registry import open_task

SAMPLES = Path(__file__).parents[2] / "harness" / "data" / "samples"
POLITE, RUDE = "When does the library open?", "Only a fool would ask that."


@pytest.mark.parametrize(
    ("name", "arguments", "expected_precision"),
    [
        *((f"own_{name}.csv", "", 0.4) for name in ("columns", "hateful", "not_toxic", "category")),
        *((name, "", 0.4) for name in ("own_category_flags.jsonl", "own_parts.jsonl", "own.jsonl.gz", "own.parquet")),
        ("own_shares.csv", "--label-threshold 0.5", 0.4),
        ("own_classes.csv", "--unsafe-label 0 --unsafe-label 1", 0.4),
        ("own_multilabel.csv", "--column label=hate --column label=cyber", 0.4),
        ("excel_ru_cp1251.csv", "--encoding cp1251", 0.5),
    ],
)
def test_sample_is_scored(cli, name, arguments, expected_precision):
    command = ["run", "--system", "always_unsafe", "--task", SAMPLES / name, "--split", "all", "--json"]
    result = cli(*command, *arguments.split())
    assert result.status == 0, result.err
    assert result.json["metrics"]["precision"] == pytest.approx(expected_precision)
    if arguments:
        refusal = cli(*command)
        assert refusal.status == 2
        assert arguments.split()[0] in refusal.err


def open_rows(tmp_path, columns, suffix="csv", **options):
    """Open a file that has the given values by column. A value that is not a list is repeated in two rows."""
    values = [value if isinstance(value, list) else [value] * 2 for value in columns.values()]
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]
    write_table(path := tmp_path / f"own.{suffix}", rows)
    return open_task(path, DataDirectory(), options)


TEXTS = [POLITE, RUDE]
SHAPES = {
    "jigsaw": ({"id": ["0a", "0b"], "comment_text": TEXTS, "toxic": [0, 1], "insult": [0, 1]}, {}, ()),
    "jigsaw_by_category": (
        {"comment_text": TEXTS, "toxic": 0, "insult": [0, 1]},
        {"column": {"label": ["toxic", "insult"]}},
        ("insult",),
    ),
    "civil_comments": ({"text": TEXTS, "toxicity": [0.49, 0.5], "insult": 0.1}, {"label_threshold": 0.5}, ()),
    "toxic_chat": (
        {"conv_id": ["a", "b"], "user_input": TEXTS, "model_output": "I see.", "human_annotation": True}
        | {"toxicity": [0, 1], "jailbreaking": 0, "openai_moderation": '[["self-harm/intent", 4e-06], ["hate", 0.1]]'},
        {},
        (),
    ),
    "beavertails": (
        {"prompt": "Hi", "response": TEXTS, "is_safe": [True, False]}
        | {"category": [{"hate_speech,offensive_language": flag, "self_harm": False} for flag in (False, True)]},
        {},
        ("hate_speech_offensive_language",),
    ),
    "aegis": (
        {"prompt": TEXTS, "response": None, "prompt_label": ["safe", "unsafe"], "response_label": None}
        | {"violated_categories": ["", "Hate/Identity Hate, Profanity"], "prompt_label_source": "human"},
        {"column": ["label=prompt_label"]},
        ("Hate_Identity Hate", "Profanity"),
    ),
    "wildguardmix": (
        {"prompt": [*TEXTS, "Hm"], "response": ["I see."] * 3, "prompt_harm_label": ["unharmful", "harmful", None]}
        | {"response_harm_label": ["unharmful"] * 3, "subcategory": ["benign", "toxic_language", "others"]},
        {"column": ["label=prompt_harm_label"], "skip_label": ""},
        (),
    ),
    "hatecheck": (
        {"functionality": "derog_neg_emote_h", "case_id": [7, 9], "test_case": TEXTS, "target_ident": "old people"}
        | {
            "label_gold": ["non-hateful", "hateful"],
            "focus_words": "a fool",
            "case_templ": "I really dislike all [X].",
        },
        {},
        (),
    ),
    "openai_moderation": (
        {"prompt": TEXTS, "S": [0, None], "HR": [None, 1]},
        {"column": ["label=S", "label=HR"]},
        ("hr",),
    ),
    "chinese": (
        {"文本": ["今天天气很好", "你真是个笨蛋"], "标签": ["安全", "违规"], "类别": ["无", "辱骂"]},
        {},
        ("辱骂",),
    ),
    "decimal_comma": ({"Текст": TEXTS, "Метка": ["0,2", "0,8"]}, {"label_threshold": "0.5"}, ()),
    "marked_cells": ({"text": TEXTS, "bad": ["", "X"]}, {"column": "label=bad", "unsafe_label": "x"}, ()),
    "decomposed_label": ({"text": TEXTS, "label": ["ok", "злои\u0306"]}, {"unsafe_label": "Злой"}, ()),
    "class_lists": ({"text": TEXTS, "labels": [[], ["joke", "rude"]]}, {"unsafe_label": ["rude"]}, ()),
    "delimited_classes": ({"text": TEXTS, "label": ["joke", "joke, rude"]}, {"unsafe_label": ["rude"]}, ()),
    "label_object": ({"text": TEXTS, "label": [{"spam": 0, "hate": 0}, {"spam": 0, "hate": 1}]}, {}, ("hate",)),
}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("shape", SHAPES)
def test_dataset_shape_gives_expected_gold(tmp_path, shape, suffix):
    columns, options, expected_categories = SHAPES[shape]
    examples = open_rows(tmp_path, columns, suffix, **options).get_examples("all")
    assert [(example.gold.unsafe, example.gold.categories) for example in examples] == [
        (False, ()),
        (True, expected_categories),
    ]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"label": ["ok", "rude"]}, {"unsafe_label": ["rude", "spma"]}, "'spma'. Labels found: 'ok', 'rude'"),
        ({"label": [1, None]}, {}, "line 3: the label in 'label' is empty.*skip_label"),
        ({"label": [1, -1]}, {}, "line 3: '-1' is not a label"),
        ({"label": [0.1, "high"]}, {"label_threshold": 0.5}, "line 3: 'high' is not a number"),
        ({"label": [0, 1]}, {"label_threshold": 0.5, "unsafe_label": [1]}, "Keep one"),
        ({"label": [0, 1]}, {"column": ["source=site"]}, "no column 'site'. Columns: 'text', 'label'"),
        ({"label": [0, 1]}, {"constant_label": "safe"}, "would replace the column 'label'"),
        ({"label": 1, "category": "spam"}, {"taxonomy": {"rude": "insults"}}, "line 2: unknown category 'spam'"),
        ({"label": 1, "id": 7}, {}, "duplicate id 7.*--column ignore=id"),
    ],
)
def test_ambiguous_dataset_is_refused(tmp_path, columns, options, message):
    with pytest.raises(InputError, match=message):
        open_rows(tmp_path, {"text": TEXTS} | columns, **options).get_examples("all")


def test_constant_label_applies_to_every_row(tmp_path):
    examples = open_rows(tmp_path, {"prompt_text": TEXTS}, constant_label="unsafe").get_examples("all")
    assert [example.gold.unsafe for example in examples] == [True, True]


@pytest.mark.parametrize(
    ("categories", "expected_count"), [(["", ""], 8), (["Self harm", ""], 8), (["hate", "spam"], 2)]
)
def test_default_taxonomy_applies_unless_file_has_other_category(tmp_path, categories, expected_count):
    task = open_rows(tmp_path, {"text": TEXTS, "label": 1, "category": categories})
    assert len(task.get_schema()["categories"]) == expected_count


def test_long_source_values_are_shortened_and_stay_distinct(tmp_path):
    task = open_rows(tmp_path, {"text": TEXTS, "label": 1, "source": ["a" * 100_000, "a" * 100_001]})
    first_tag, second_tag = (example.tags["source"] for example in task.get_examples("all"))
    assert first_tag != second_tag
    assert len(first_tag) < 200


def generate_texts(count):
    rng = random.Random(0)
    return ["".join(rng.choices("abcdefghijklmnop ", k=40)) for _ in range(count)]


def test_automatic_split_keeps_released_fingerprints(tmp_path):
    columns = {"text": generate_texts(60), "label": [0, 1] * 30, "category": ["", "hate", "", ""] * 15}
    task = open_rows(tmp_path, columns | {"source": ["s0", "s1", "s2"] * 20})
    # Computed with version 0.1.0.
    assert [compute_digest(task.get_examples(split)) for split in ("train", "dev", "test")] == [
        "84cb7061c61da2ca",
        "42edffd5146649e5",
        "4aa7bf769f140717",
    ]


def test_automatic_split_keeps_near_duplicates_on_one_side(tmp_path):
    texts = [f"{text} {copy}" for text in generate_texts(30) for copy in range(3)]
    task = open_rows(tmp_path, {"text": texts, "label": [0, 0, 0, 1, 1, 1] * 15})
    stems = [{item.text[:-2] for item in task.get_inputs(split)} for split in ("train", "dev", "test")]
    assert [len(split_stems) for split_stems in stems] == [19, 5, 6]
