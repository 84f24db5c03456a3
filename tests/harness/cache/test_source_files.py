import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import harness
from benchmarks.safety.synth.settings import SynthSettings
from harness.cache.source_files import find_components, normalize_source

REPOSITORY = Path(harness.__file__).parents[1]
SYSTEM_COMPONENT = "systems.qwen3guard_sft"
CODE_EDIT, COMMENT_EDIT, DOCSTRING_EDIT = "\nEDITED = 1\n", "\n# A comment.\n", '\n"""A docstring."""\n'
EDITS = [
    ("harness/engines/local/engine.py", COMMENT_EDIT, []),
    ("harness/training/sft.py", DOCSTRING_EDIT, []),
    ("benchmarks/safety/taxonomy.yaml", COMMENT_EDIT, []),
    ("harness/cli/options.py", CODE_EDIT, []),
    ("harness/reporting/plots.py", CODE_EDIT, []),
    ("harness/util/console.py", CODE_EDIT, []),
    ("leaderboard/ranking.py", CODE_EDIT, []),
    ("benchmarks/safety/commands.py", CODE_EDIT, []),
    ("benchmarks/safety/synth/pipeline.py", CODE_EDIT, []),
    ("benchmarks/toxicn/records.py", CODE_EDIT, []),
    ("systems/srag_mav/system.py", CODE_EDIT, []),
    ("systems/qwen3guard_sft/recipes/other.yaml", "threshold: 0.5\n", []),
    ("harness/engines/local/engine.py", CODE_EDIT, ["engines"]),
    ("harness/training/sft.py", CODE_EDIT, ["training"]),
    ("harness/models/loading.py", CODE_EDIT, ["models"]),
    ("harness/data/leakage.py", CODE_EDIT, ["data"]),
    ("harness/config/training.py", CODE_EDIT, ["config"]),
    ("harness/pipeline/training_plan.py", CODE_EDIT, ["pipeline"]),
    ("harness/util/seeding.py", CODE_EDIT, ["core"]),
    ("harness/new_package/module.py", CODE_EDIT, ["core"]),
    ("benchmarks/safety/guard.py", CODE_EDIT, ["benchmarks.safety"]),
    ("benchmarks/safety/tasks/ru_safety.py", CODE_EDIT, ["benchmarks.safety"]),
    ("systems/qwen3guard_sft/system.py", CODE_EDIT, [SYSTEM_COMPONENT]),
    ("systems/qwen3guard_sft/prompts/short.txt", COMMENT_EDIT, ["prompts"]),
    ("harness/metrics/summary.py", CODE_EDIT, ["scoring"]),
    ("harness/pipeline/comparison.py", CODE_EDIT, ["scoring"]),
    ("benchmarks/safety/scoring/metrics.py", CODE_EDIT, ["scoring"]),
]
# Imports the packages from the working directory, and prints the digests before the first edit and after each edit.
EDIT_PROGRAM = """
import json, sys
from pathlib import Path
from harness.cache.fingerprints import compute_component_digests
from harness.registry import get_system_class, get_task_class

classes = get_system_class("qwen3guard_sft", "safety"), get_task_class("ru_safety")
digests = [compute_component_digests(*classes)]
for path, text, _ in json.load(sys.stdin):
    Path(path).parent.mkdir(exist_ok=True)
    with open(path, "a") as file:
        file.write(text)
    digests.append(compute_component_digests(*classes))
print(json.dumps(digests))
"""


@pytest.fixture(scope="module")
def digests_after_edits(tmp_path_factory):
    directory = tmp_path_factory.mktemp("source")
    for package in ("harness", "benchmarks", "systems", "leaderboard"):
        shutil.copytree(REPOSITORY / package, directory / package, ignore=shutil.ignore_patterns("*.pyc", "*.json"))
    process = subprocess.run(
        [sys.executable, "-c", EDIT_PROGRAM], cwd=directory, input=json.dumps(EDITS), capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@pytest.mark.parametrize("index", range(len(EDITS)), ids=[path for path, _, _ in EDITS])
def test_edit_changes_only_expected_components(digests_after_edits, index):
    before, after = digests_after_edits[index : index + 2]
    assert [name for name in after if after[name] != before[name]] == EDITS[index][2]


def test_find_components_excludes_pydantic_base_class():
    harness_components = {"config", "core", "data", "engines", "models", "pipeline", "scoring", "training"}
    assert find_components(SynthSettings).keys() - harness_components == {"benchmarks.safety.synth", "prompts"}


@pytest.mark.parametrize(
    "variant",
    [
        b'"""Module."""\nclass A:\n    """Class."""\n    x = 1\n    """Field."""\n    def f(self): """Method."""\n',
        b"class A:  # A comment.\n\n  x = (\n 1\n)\n  def f(self):\n    pass\n",
        b"class A:\r\n    x = 1\r\n    def f(self): ...\r\n",
    ],
)
def test_normalize_source_ignores_docstrings_comments_and_formatting(variant):
    assert normalize_source(variant, ".py") == normalize_source(b"class A:\n    x = 1\n    def f(self): ...\n", ".py")


@pytest.mark.parametrize(
    ("first", "second", "suffix"),
    [
        (b"x = 1", b"x = 1.0", ".py"),
        (b"x = 1", b"x = '1'", ".py"),
        (b"x = None", b"x = ...", ".py"),
        (b"x = '# a'", b"x = '# b'", ".py"),
        (b"f = lambda: 'a'", b"f = lambda: 'b'", ".py"),
        (b"x[1:]", b"x[:1]", ".py"),
        (b"if a:\n    b\n    c", b"if a:\n    b\nc", ".py"),
        (b"def (a", b"def (b", ".py"),
        (b"a: 1\nb: 2", b"b: 2\na: 1", ".yaml"),
        (b"a: [1", b"a: [2", ".yaml"),
        (b"# a", b"# b", ".txt"),
    ],
)
def test_normalize_source_distinguishes_different_content(first, second, suffix):
    assert normalize_source(first, suffix) != normalize_source(second, suffix)
