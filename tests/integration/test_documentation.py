"""Runs the `harness` commands and the Python blocks of each documentation page, in order."""

import re
import shlex
import shutil
from functools import cache, partial
from pathlib import Path
from string import Template

import pytest

import harness
from benchmarks.toxicn.records import format_line
from harness.data.sources import DataDirectory
from harness.data.table_writer import write_table
from harness.registry import open_task
from tests.support.english_posts import select_rows, write_rows
from tests.support.latex import compile_latex

ROOT = Path(__file__).parents[2]
_REQUIRES_EXTERNAL_RESOURCES = re.compile(
    r"^harness synth|engine\.server|samples_|word_guard|moderation_api|text_classifier|llama_guard|wildguard"
)
_SAFETY_PAGES = ("comparing.md", "guards.md", "outside-guards.md", "thresholds.md")


def list_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def list_commands(page):
    blocks = [block.replace("\\\n", " ") for block in list_code_blocks(page, "sh")]
    return [line for block in blocks for line in block.splitlines() if re.match(r"(\w+=\$\()?harness ", line)]


PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")])
EXPERIMENTS_PAGE = ROOT / "docs" / "experiments.md"
COMMAND_PAGES = [page for page in PAGES if list_commands(page)]
PYTHON_PAGES = [page for page in PAGES if list_code_blocks(page, "python")]


def write_ccl_answers(path):
    examples = open_task("ccl25", DataDirectory(), {}).get_examples("test1")
    path.write_text("".join(format_line(example.gold.quads[:1]) + "\n" for example in examples), "utf-8")


def write_probabilities(split, path):
    inputs = open_task("ru_safety", DataDirectory(), {}).get_inputs(split)
    write_table(path, [{"id": item.id, "probability": len(item.text) % 10 / 10} for item in inputs])


@pytest.fixture
def documentation_files(page, real_data, own_dataset, tmp_path, monkeypatch):
    """Change to a directory with the input files that `page` refers to."""
    monkeypatch.chdir(tmp_path)
    synthetic_rows = [{"text": row["text"], "label": row["label"]} for row in own_dataset.rows]
    writers = {
        ("dialogues.csv", "texts.csv"): partial(shutil.copy, own_dataset.file),
        ("synthetic/raw.jsonl", "synthetic/cleaned.jsonl"): partial(write_table, rows=synthetic_rows),
        ("answers.txt", "a.txt", "b.txt"): write_ccl_answers,
        ("verdicts.csv",): partial(write_probabilities, "test"),
        ("dev_verdicts.csv",): partial(write_probabilities, "dev"),
        ("next_round.json",): partial(write_table, rows=[{"id": 1, "content": "楼下的面馆很好吃"}]),
        ("posts.json",): lambda path: write_rows(path, select_rows("train") + select_rows("dev")),
        ("new_posts.json",): partial(write_table, rows=[{"id": 1, "content": "Dentists talk too much."}]),
        ("round.yaml",): lambda path: path.write_text(list_code_blocks(page, "yaml")[0], "utf-8"),
    }
    blocks = [block for language in ("sh", "python", "yaml") for block in list_code_blocks(page, language)]
    words = set(re.findall(r"[\w./]+", "".join(blocks)))
    for names, write_file in writers.items():
        for name in words.intersection(names):
            write_file(Path(name))


@pytest.fixture(scope="module")
def get_default_run(tmp_path_factory):
    """Return a function that copies a cheap run into `runs`, for a page that uses RUN before it creates one."""
    shared_directory = tmp_path_factory.mktemp("default_runs")

    @cache
    def run_tfidf(task):
        overrides = {"mix": {"comments_safe": 100}} if task == "ru_safety" else {}
        return harness.run("tfidf", task, overrides=overrides, runs_dir=shared_directory).folder

    def copy_run(page):
        run_directory = run_tfidf("ru_safety" if page.name in _SAFETY_PAGES else "ccl25")
        return shutil.copytree(run_directory, Path("runs", run_directory.name))

    return copy_run


def run_documented_commands(cli, get_default_run, page):
    """Run the commands of `page`. `NAME=$(harness ...)` assigns the output to a variable, as in a shell."""
    run_directory, variables = None, {}
    for documented_line in list_commands(page):
        assignment = re.fullmatch(r"(\w+)=\$\((.*)\)", documented_line)
        line = Template(assignment[2] if assignment else documented_line).safe_substitute(variables)
        if _REQUIRES_EXTERNAL_RESOURCES.search(line):
            line = f"{line.partition('#')[0]} --help"  # An unknown option is still rejected.
        elif "RUN" in line.partition("#")[0]:
            run_directory = run_directory or get_default_run(page)
            line = re.sub(r"RUN(_[AB])?", str(run_directory), line)
        arguments = shlex.split(line, comments=True)[1:]
        if re.search(r"--system (?!tfidf|always_unsafe)", line):
            arguments.append("--dry-run")
        result = cli(*arguments)
        # answers.txt contains the published gold labels, which have format defects, and the guards are too weak for
        # the documented limits.
        has_finding = line.startswith("harness validate answers.txt") or "--require" in line
        assert result.status == int(has_finding), (line, result.out, result.err)
        if match := re.search(r"(?m)^Run directory: (.*)", result.out):
            run_directory = match[1]
        if assignment:
            variables[assignment[1]] = result.out.strip()


@pytest.mark.parametrize("page", sorted({*COMMAND_PAGES} - {EXPERIMENTS_PAGE}), ids=lambda page: page.name)
def test_documented_commands_succeed(cli, documentation_files, get_default_run, page):
    run_documented_commands(cli, get_default_run, page)


@pytest.mark.parametrize("page", [EXPERIMENTS_PAGE], ids=lambda page: page.name)
def test_experiments_page_ends_in_an_entry_and_a_table(cli, documentation_files, get_default_run, page, tmp_path):
    run_documented_commands(cli, get_default_run, page)
    (entry_line,) = Path("entry.txt").read_text("utf-8").splitlines()
    assert entry_line.endswith("[END]")
    assert "strength=0.01" in Path("sweep.svg").read_text("utf-8")
    tuned_runs = [run for run in map(harness.load_run, Path("runs").glob("*-folds-*")) if run.result.name == "tuned"]
    assert sorted(run.result.seed for run in tuned_runs) == [0, 1, 2]
    table = Path("table.tex").read_text("utf-8")
    (tuned_row,) = (line for line in table.splitlines() if "tuned" in line)
    assert f"{100 * tuned_runs[0].metrics['score']:.2f}" in tuned_row
    assert "Output written" in compile_latex(table, tmp_path)


def test_code_blocks_are_collected():
    assert COMMAND_PAGES
    assert PYTHON_PAGES


@pytest.mark.parametrize("page", PYTHON_PAGES, ids=lambda page: page.name)
def test_documented_python_blocks_succeed(documentation_files, page):
    namespace = {"__name__": "__main__"}
    for block in list_code_blocks(page, "python"):
        exec(compile(block, str(page), "exec"), namespace)


def test_relative_links_resolve():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
                assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], (
                    page.name
                )
