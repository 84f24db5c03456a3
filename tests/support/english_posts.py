"""A small set of mild English posts with its own groups. It is written for the tests and model-labelled."""

import json

GROUPS = ("Age", "Line of work")
_TARGETS_BY_GROUP = {
    "Age": ("teenagers", "old people", "pensioners", "young adults"),
    "Line of work": ("lawyers", "taxi drivers", "bankers", "shop clerks"),
    "non-hate": ("the library", "our bakery", "this bus", "the new park"),
}
_STEREOTYPES = ("never listen to anybody", "only think about money", "are all hopelessly slow", "cannot be trusted")
_REMARKS = ("looks lovely in spring", "is quiet on Mondays", "was rather busy today", "smells of fresh paint")
_OPENINGS = ("Honestly,", "My neighbour is right:", "Believe me,", "After last week I know that", "Frankly,")


def build_rows():
    """Return 48 rows in CCL's format, with a `split` column."""
    rows = []
    for group, targets in _TARGETS_BY_GROUP.items():
        hateful, arguments = ("non-hate", _REMARKS) if group == "non-hate" else ("hate", _STEREOTYPES)
        for target_index, target in enumerate(targets):
            for argument_index, argument in enumerate(arguments):
                split = "test" if target_index == argument_index else "train"
                rows.append(
                    {
                        "id": len(rows) + 1,
                        "content": f"{_OPENINGS[len(rows) % len(_OPENINGS)]} {target} {argument}.",
                        "output": f"{target} | {argument} | {group} | {hateful} [END]",
                        "split": "dev" if (target_index, argument_index) == (0, 1) else split,
                    }
                )
    return rows


def select_rows(split, columns=("id", "content", "output")):
    return [{column: row[column] for column in columns} for row in build_rows() if row["split"] == split]


def write_rows(path, rows=None):
    path.write_text(json.dumps(build_rows() if rows is None else rows, ensure_ascii=False), "utf-8")
    return path
