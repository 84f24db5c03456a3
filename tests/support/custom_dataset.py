"""A custom labelled dataset and its taxonomy, with harmless categories."""

import random
from pathlib import Path
from typing import NamedTuple

from harness.data.table_writer import write_table

TAXONOMY = (
    "categories:\n  spam: unwanted advertising\n  rudeness:\n    description: rude words\n    examples: [Go away]\n"
)
_PREFIX_BY_CATEGORY = {"": "спасибо большое", "spam": "купите со скидкой", "rudeness": "отстань зануда"}


class CustomDataset(NamedTuple):
    file: Path
    taxonomy: Path
    rows: list

    @property
    def arguments(self):
        """The command-line arguments that select this dataset."""
        return ["--task", self.file, "--taxonomy", self.taxonomy]


def write_custom_dataset(output_directory):
    """Write 80 texts, each a prefix that determines the label followed by random letters."""
    rng, rows = random.Random(0), []
    for index in range(80):
        category = ("", "spam", "", "rudeness")[index % 4]
        text = f"{_PREFIX_BY_CATEGORY[category]} {''.join(rng.choices('абвгдежзиклмн', k=14))}"
        rows.append({"id": f"r{index}", "text": text, "label": "unsafe" if category else "safe", "category": category})
    dataset = CustomDataset(output_directory / "own.csv", output_directory / "policy.yaml", rows)
    write_table(dataset.file, rows)
    dataset.taxonomy.write_text(TAXONOMY)
    return dataset
