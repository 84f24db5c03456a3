"""The model card of an export, in Markdown with the Hugging Face Hub's front matter."""

import re
from collections.abc import Mapping, Sequence

import yaml

from harness.data.sources import DataDirectory
from harness.pipeline.sharing.file_selection import MODEL_CONFIG_FILE, list_model_directories
from harness.pipeline.sharing.redaction import PLACEHOLDER_URL
from harness.pipeline.sharing.reproduction import format_command
from harness.registry import open_task
from harness.store.result import SYSTEM_DIRECTORY, Result
from harness.store.trained_system import TrainedSystem
from harness.util.entry_points import get_entry_points
from harness.util.files import read_json
from harness.util.machine import get_library_versions

_MARKDOWN_SYNTAX_PATTERN = re.compile(r"[\\`*\[\]<>|&]")
_AUTO_CLASS_BY_SUFFIX = {
    "ForCausalLM": "AutoModelForCausalLM",
    "ForSequenceClassification": "AutoModelForSequenceClassification",
}


def _escape_text(text: str) -> str:
    return _MARKDOWN_SYNTAX_PATTERN.sub(r"\\\g<0>", " ".join(text.split()))


def _format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *([*map(_escape_text, row)] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _format_code(language: str, *lines: str) -> str:
    code = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code}\n{fence}"


def _describe_results(result: Result | None, marks: Mapping[str, str]) -> list[str]:
    caveats = [_escape_text(f"{name.capitalize()}: {reason}.") for name, reason in marks.items()]
    if result is None or not result.metrics:
        return ["This system has no score.", *caveats]
    rows = [
        [name, f"{value:.4f}", "{:.3f}–{:.3f}".format(*bounds) if (bounds := result.intervals.get(name)) else ""]
        for name, value in result.metrics.items()
        if value is not None
    ]
    protocol = f", under the {result.protocol} protocol" if result.protocol else ""
    scope = f"The scores are on {result.n:,} examples of the {result.split} split of {result.task}{protocol}."
    return [_escape_text(scope), *caveats, _format_table(["metric", "value", "95% interval"], rows)]


def _describe_usage(system: TrainedSystem, can_load_tokenizer: bool) -> list[str]:
    metadata = system.metadata
    if metadata.missing_files:
        names = _escape_text(", ".join(metadata.missing_files))
        blocks = [f"**This export cannot predict**, because it lacks {names}. Train it with the command below."]
    else:
        blocks = ["This export predicts with toxicity-harness. Run this in its directory:"]
        blocks.append(_format_code("sh", 'harness predict . --text "..."'))
        if models := system.recipe.list_inference_models():
            blocks.append(f"Prediction also loads {_escape_text(', '.join(models))}, which is not included.")
    if PLACEHOLDER_URL in str(metadata.settings):
        blocks.append(f"To use a server, replace `{PLACEHOLDER_URL}` with its address in `run.json` and in the recipe.")
    lines = []
    for name in list_model_directories(system.directory):
        architectures = "".join(read_json(system.directory / name / MODEL_CONFIG_FILE).get("architectures") or ())
        suffixes = [suffix for suffix in _AUTO_CLASS_BY_SUFFIX if architectures.endswith(suffix)]
        model_class, path = (
            _AUTO_CLASS_BY_SUFFIX[suffixes[0]] if suffixes else "AutoModel",
            f"{SYSTEM_DIRECTORY}/{name}",
        )
        lines.append(f"model = transformers.{model_class}.from_pretrained({path!r})")
        lines += [f"tokenizer = transformers.AutoTokenizer.from_pretrained({path!r})"] * can_load_tokenizer
    if lines:
        blocks += [
            "The weights load in plain transformers. The harness adds the prompts, the decoding, and any task heads "
            "in `heads.safetensors`, so the scores above are those of the whole system.",
            _format_code("python", "import transformers", "", *lines),
        ]
    return blocks


def _describe_terms(system: TrainedSystem) -> list[str]:
    task_name, sources, blocks = system.metadata.trained_on, list(system.system_class.sources), []
    if task_name in get_entry_points("task"):
        sources[:0] = open_task(task_name, DataDirectory(), {}).list_sources()
    if len(sources) == len(system.system_class.sources):
        blocks.append(f"The terms of {_escape_text(task_name)} are not recorded. Check them before you share this.")
    if paths := system.recipe.list_files():
        names = _escape_text(", ".join(path.name for path in paths))
        blocks.append(f"Training also read {names}, whose terms are not recorded.")
    if terms := {source.publisher.title: source.publisher.terms for source in sources}:
        blocks.append(_format_table(["data that the task or the system can read", "terms"], list(terms.items())))
    return [*blocks, "Each pretrained model in the recipe keeps its own licence."]


def _describe_reproduction(system: TrainedSystem, result: Result | None) -> list[str]:
    weights = [[name, digest] for name, digest in system.metadata.fingerprints.items() if name.startswith("weights")]
    versions = result.versions if result else get_library_versions()
    return [
        "Run this in the export's directory. A local model or data file appears under its name alone; put yours there.",
        _format_code("sh", format_command(system.metadata, result)),
        "The run used these versions."
        if result
        else "The run stored neither task options nor versions. These versions were installed at the export.",
        _format_table(["package or model", "version, commit or digest"], [*versions.items(), *weights]),
    ]


def render_model_card(
    system: TrainedSystem, result: Result | None, data_files: Mapping[str, str], include_data: bool
) -> str:
    """Render the card of the exported `system`. `data_files` describes the files that reveal dataset text."""
    metadata, models = system.metadata, list_model_directories(system.directory)
    front_matter = {"tags": ["toxicity-harness", metadata.system]} | (
        {"library_name": "transformers"} if models else {}
    )
    can_load_tokenizer = not any("tokenizer" in name for name in metadata.missing_files)
    blocks = [
        f"---\n{yaml.safe_dump(front_matter, allow_unicode=True)}---",
        f"# {_escape_text(result.name if result and result.name else metadata.system)}",
        _escape_text(f"This is {metadata.system} with the recipe {metadata.recipe}, trained on {metadata.trained_on}."),
        "## Results",
        *_describe_results(result, result.marks if result else metadata.marks),
        "## Use",
        *_describe_usage(system, can_load_tokenizer),
        "## Dataset text",
        "**These files are included, and reveal dataset text.** The data's terms apply to them."
        if include_data
        else "These files were left out, because they reveal dataset text.",
        _format_table(["file", "content"], list(data_files.items())),
        "The run's predictions, per-example outcomes and server responses are not included. Trained weights can "
        "memorise training text, and a tokenizer that was pruned or extended shows which characters and tokens it had.",
        "## Data terms",
        *_describe_terms(system),
        "## Reproduction",
        *_describe_reproduction(system, result),
    ]
    return "\n\n".join(blocks) + "\n"
