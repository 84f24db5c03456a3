import pytest

from benchmarks.safety.taxonomy import load_taxonomy
from harness.errors import InputError


@pytest.mark.parametrize(
    "content",
    [
        "categories:\n  a/b: x\n",
        "categories:\n  safe: x\n",
        "categories:\n  self harm: x\n  Self_Harm: y\n",
        "categories: {}\n",
        "classes:\n  a: x\n",
        "- a\n",
    ],
)
def test_load_taxonomy_rejects_invalid_file(tmp_path, content):
    (path := tmp_path / "policy.yaml").write_text(content)
    with pytest.raises(InputError, match=r"policy\.yaml"):
        load_taxonomy(path)


def test_load_taxonomy_resolves_extends(own_dataset):
    path = own_dataset.taxonomy.with_name("extended.yaml")
    path.write_text(f"extends: {own_dataset.taxonomy.name}\ncategories:\n  gossip: rumours\n")
    assert list(load_taxonomy(path).categories) == ["spam", "rudeness", "gossip"]
