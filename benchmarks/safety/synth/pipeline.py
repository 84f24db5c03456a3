"""The synthetic data pipeline: generation, deduplication, filtering by a judge model, and review."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from scipy.special import expit

from benchmarks.safety.records import SAFE, UNSAFE
from benchmarks.safety.synth.filters import is_refusal, is_sexual, sexualises_minors
from benchmarks.safety.synth.generation import GenerationJob, build_generation_jobs, load_prompt, parse_generated_texts
from benchmarks.safety.synth.review import apply_review_sheet, write_review_sheet
from benchmarks.safety.synth.settings import SynthSettings
from benchmarks.safety.taxonomy import Taxonomy, load_taxonomy
from harness.cache.fingerprints import compute_digest, compute_source_digest
from harness.cache.jobs import run_cached_jobs
from harness.config.engine import EngineSettings
from harness.data.leakage import find_duplicates
from harness.data.table_writer import write_table
from harness.engines.contract import Chat, Engine, LabelRequest, LabelScores, Usage, build_chat, open_engine
from harness.models.hub import compute_weights_digest
from harness.util.console import logger
from harness.util.files import lock_directory
from harness.util.labels import find_label

_MINORS_PROBABILITY_THRESHOLD = 0.2
_JUDGE_LABELS = ("Yes", "No")
_JUDGE_MAX_TOKENS = 16
_MIN_JUDGE_LABEL_MASS = 0.1
_COUNT_COLUMNS = ("asked", "refused", "screened", "duplicates", "raw", "cleaned")


def _build_model_cache_key(engine_settings: EngineSettings, model: str) -> list[Any]:
    return [engine_settings, model, *map(compute_weights_digest, engine_settings.list_local_models(model))]


def _compute_yes_probability(scores: LabelScores) -> float | None:
    """Return P(Yes), normalised over the two labels, or None if the judge answered with neither."""
    yes_score, no_score = scores.log_probabilities
    is_prose = scores.raw is not None and find_label(scores.raw, _JUDGE_LABELS) is None
    if scores.filtered or is_prose or math.exp(yes_score) + math.exp(no_score) < _MIN_JUDGE_LABEL_MASS:
        return None
    return float(expit(yes_score - no_score))


class _SynthModels:
    """The generator and the judge, each loaded on first use."""

    def __init__(self, settings: SynthSettings) -> None:
        self._settings = settings
        self._generator = (settings.engine, settings.model)
        self._judge = (settings.judge_engine or settings.engine, settings.judge or settings.model)
        self._get_engine: Callable[[EngineSettings, str], Engine] = cache(
            lambda engine_settings, model: open_engine(engine_settings, model, Usage())
        )
        self.judge_cache_key = [*_build_model_cache_key(*self._judge), compute_source_digest(SynthSettings)]
        self.generator_cache_key = [
            *_build_model_cache_key(*self._generator),
            settings.max_characters,
            self.judge_cache_key,
        ]

    def compute_yes_probabilities(self, chats: Sequence[Chat]) -> list[float | None]:
        """Return the judge's P(Yes) for each chat, or None where its answer is unreadable."""
        if not chats:
            return []
        requests = [LabelRequest(chat, _JUDGE_LABELS, whole_words=True, max_tokens=_JUDGE_MAX_TOKENS) for chat in chats]
        return list(map(_compute_yes_probability, self._get_engine(*self._judge).score_labels(requests)))

    def generate_texts(self, jobs: Sequence[GenerationJob]) -> list[dict[str, Any]]:
        """Run `jobs`, and filter the texts before they are cached, so that rejected texts never reach the disk."""
        completions = self._get_engine(*self._generator).generate([job.request for job in jobs])
        results = []
        for job, (completion,) in zip(jobs, completions, strict=True):
            is_refused = completion.filtered or is_refusal(completion.text)
            max_characters = self._settings.max_characters
            texts = [] if is_refused else parse_generated_texts(completion, job.text_count, max_characters)
            accepted_texts = self._remove_sexual_content_with_minors(texts, job.is_sexual_category)
            results.append(
                {
                    "texts": accepted_texts,
                    "refused": job.text_count * is_refused,
                    "screened": len(texts) - len(accepted_texts),
                }
            )
        return results

    def _remove_sexual_content_with_minors(self, texts: Sequence[str], is_sexual_category: bool) -> list[str]:
        """Apply the keyword filter, then have the judge check the remaining texts on sexual topics."""
        candidates = [text for text in texts if not sexualises_minors(text, is_sexual_category)]
        sexual_texts = [text for text in candidates if is_sexual_category or is_sexual(text)]
        probabilities = self.compute_yes_probabilities(
            [build_chat(load_prompt("judge_system"), load_prompt("judge_minors"), text) for text in sexual_texts]
        )
        rejected_texts = {
            text
            for text, probability in zip(sexual_texts, probabilities, strict=True)
            if probability is None or probability >= _MINORS_PROBABILITY_THRESHOLD
        }
        return [text for text in candidates if text not in rejected_texts]


def _get_class_name(row: dict[str, str]) -> str:
    return row["category"] if row["label"] == UNSAFE else SAFE


def _build_judge_chat(row: dict[str, str], taxonomy: Taxonomy) -> Chat:
    fields = {
        "category": row["category"],
        "description": taxonomy.descriptions[row["category"]],
        "taxonomy": "\n".join(f"{name}: {description}" for name, description in taxonomy.descriptions.items()),
    }
    return build_chat(load_prompt("judge_system"), load_prompt(f"judge_{row['label']}"), row["text"], **fields)


def synthesise_datasets(
    settings: SynthSettings, taxonomy_path: Path | None, output_directory: Path, review_path: Path | None = None
) -> dict[str, dict[str, int]]:
    """Write the datasets to `output_directory`, and return the text count of each pipeline step, by class.

    The datasets are raw.jsonl, cleaned.jsonl and, with `review_path`, reviewed.jsonl. Without `review_path`, a review
    sheet is written instead.
    """
    taxonomy = load_taxonomy(taxonomy_path)
    jobs = list(build_generation_jobs(taxonomy, settings))
    models = _SynthModels(settings)
    counts_by_class = {name: dict.fromkeys(_COUNT_COLUMNS, 0) for name in (*taxonomy.categories, SAFE)}
    cache_directory = output_directory / "cache"
    with lock_directory(cache_directory):
        results = run_cached_jobs(
            cache_directory / "generated.jsonl", "Generating", jobs, models.generator_cache_key, models.generate_texts
        )
        rows = []
        for job, result in zip(jobs, results, strict=True):
            counts = counts_by_class[job.category if job.unsafe else SAFE]
            counts["asked"] += job.text_count
            counts["refused"] += result["refused"]
            counts["screened"] += result["screened"]
            label = UNSAFE if job.unsafe else SAFE
            rows += [
                {"id": f"s{compute_digest(text)[:10]}", "text": text, "label": label, "category": job.category}
                for text in result["texts"]
            ]

        duplicate_mask = find_duplicates([row["text"] for row in rows])
        raw_rows = [row for row, is_duplicate in zip(rows, duplicate_mask, strict=True) if not is_duplicate]
        probabilities = run_cached_jobs(
            cache_directory / "judged.jsonl",
            "Judging",
            [_build_judge_chat(row, taxonomy) for row in raw_rows],
            models.judge_cache_key,
            models.compute_yes_probabilities,
        )
        cleaned_rows = [
            row
            for row, probability in zip(raw_rows, probabilities, strict=True)
            if probability is not None and probability >= settings.keep_from
        ]
        if unreadable_count := probabilities.count(None):
            logger.warning(
                f"The judge answered neither Yes nor No for {unreadable_count:,} of {len(raw_rows):,} requests, "
                "so they are not in cleaned.jsonl. Select another model with --judge."
            )
        datasets = {"raw": raw_rows, "cleaned": cleaned_rows}
        if review_path:
            datasets["reviewed"] = apply_review_sheet(review_path, cleaned_rows, taxonomy)
        else:
            write_review_sheet(output_directory, cleaned_rows)
        for name, dataset_rows in datasets.items():
            write_table(output_directory / f"{name}.jsonl", dataset_rows)

    duplicate_rows = [row for row, is_duplicate in zip(rows, duplicate_mask, strict=True) if is_duplicate]
    for column, column_rows in {"duplicates": duplicate_rows, **datasets}.items():
        for class_name, counts in counts_by_class.items():
            counts[column] = sum(_get_class_name(row) == class_name for row in column_rows)
    return counts_by_class
