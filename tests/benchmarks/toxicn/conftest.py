import json

import pytest


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes a string verbatim, or any other value as JSON, and returns the path."""

    def write_content(name, content):
        text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write_content
