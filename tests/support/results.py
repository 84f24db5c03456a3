"""Result files derived from a real run."""

import json


def write_variants(run, directory, *updates):
    """Write a copy of the result of `run` per mapping in `updates`, with those fields replaced."""
    directory.mkdir()
    for index, fields in enumerate(updates):
        result = run.result.model_dump(mode="json") | {"identity": str(index) * 16} | fields
        (directory / f"{index}.json").write_text(json.dumps(result))
    return directory
