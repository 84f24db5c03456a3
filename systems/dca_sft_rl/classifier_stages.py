"""Stages 1 and 2 as a sequence of cached stages, with the dev accuracy after each round."""

import random
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.toxicn.modeling.targets import load_auxiliary_posts
from benchmarks.toxicn.records import Answer, get_hated_groups
from harness.config.engine import EngineSettings
from harness.engines.contract import Usage
from harness.system import Training
from harness.training.stages import build_derived_stage
from harness.util.console import logger
from harness.util.files import read_json, write_json
from systems.dca_sft_rl.classification import ClassifierTrainer, GroupClassifier, LabelledTexts, decode_labels
from systems.dca_sft_rl.clues import Labels
from systems.dca_sft_rl.pseudo_labels import predict_pseudo_labels
from systems.dca_sft_rl.recipe import CLASSIFIER_STAGE, PSEUDO_LABELS_STAGE, PseudoLabelSettings

DEV_ACCURACY_STAGE = "dev_accuracy"
_OUTPUT_FILE = "found.json"


def format_classifier_name(round_number: int) -> str:
    """Return the stage directory name of a round's classifier. Round 0 is stage 1."""
    return f"{CLASSIFIER_STAGE}_{round_number}"


class ClassifierStages:
    def __init__(
        self, training: Training[Answer], trainer: ClassifierTrainer, examples: LabelledTexts, seed: int
    ) -> None:
        self._training = training
        self._trainer = trainer
        self._examples = examples
        self._seed = seed

    def train_rounds(self, pseudo_label_settings: PseudoLabelSettings | None) -> None:
        """Train stage 1's classifier, then continue training it in each round of pseudo-labelling."""
        training, settings = self._training, self._trainer.settings
        model = self._trainer.train(
            training, format_classifier_name(0), settings.model, self._examples, settings.training, self._seed
        )
        report = [self._report_round("1", model, 0, [])]
        if pseudo_label_settings:
            pool = self.sample_unlabelled_pool(pseudo_label_settings.max_posts)
            round_settings = pseudo_label_settings.derive_training_settings(settings.training)
            pool_labels: dict[str, Labels] = {}
            for round_number in range(1, pseudo_label_settings.rounds + 1):
                rows = self._label_pool(round_number, model, pool, pool_labels, pseudo_label_settings)
                pool_labels = {text: frozenset(row["labels"]) for text, row in zip(pool, rows, strict=True)}
                kept_examples = [(text, pool_labels[text]) for text, row in zip(pool, rows, strict=True) if row["kept"]]
                model = self._trainer.train(
                    training,
                    format_classifier_name(round_number),
                    model,
                    [*self._examples, *kept_examples],
                    round_settings,
                    self._seed + round_number,
                )
                report.append(self._report_round(f"2, round {round_number}", model, round_number, rows))
        training.report["classifier"] = report

    def sample_unlabelled_pool(self, max_posts: int | None) -> list[str]:
        """Sample up to `max_posts` of ToxiCN's auxiliary posts, and record them as training texts."""
        labelled_texts = [text for text, _ in self._examples]
        candidates = list(load_auxiliary_posts(self._training, labelled_texts))
        pool = random.Random(self._seed).sample(candidates, min(len(candidates), max_posts or len(candidates)))
        self._training.leaks.set_training_texts([*labelled_texts, *pool])
        return pool

    def _load_classifier(self, model: Path) -> GroupClassifier:
        engine_settings = EngineSettings(max_prompt_tokens=self._trainer.settings.training.max_tokens)
        return GroupClassifier(self._trainer, model, engine_settings, Usage())

    def _label_pool(
        self,
        round_number: int,
        model: Path,
        pool: list[str],
        previous_labels: dict[str, Labels],
        settings: PseudoLabelSettings,
    ) -> list[dict[str, Any]]:
        """Return a serialized `PseudoLabel` for each text of `pool`, from a cached stage."""

        def write_pseudo_labels(output_directory: Path) -> None:
            pseudo_labels = predict_pseudo_labels(
                self._load_classifier(model), pool, previous_labels, settings, self._seed + round_number
            )
            rows = [{**vars(pseudo_label), "labels": sorted(pseudo_label.labels)} for pseudo_label in pseudo_labels]
            write_json(output_directory / _OUTPUT_FILE, rows)

        key = [
            [self._trainer.build_input_text(text) for text in pool],
            [sorted(labels) for labels in previous_labels.values()],
            settings.model_dump(include={"dropout", "passes", "max_shift"}),
        ]
        stage_name = f"{PSEUDO_LABELS_STAGE}_{round_number}"
        stage_directory = build_derived_stage(self._training, stage_name, model, key, write_pseudo_labels)
        return list(read_json(stage_directory / _OUTPUT_FILE))

    def _compute_dev_accuracy(self, model: Path, round_number: int) -> float | None:
        """Return the exact-match accuracy of label sets from a cached stage, or None without a dev split."""
        dev = self._training.dev
        if not dev:
            return None

        def write_accuracy(output_directory: Path) -> None:
            probabilities = self._load_classifier(model).predict_probabilities([example.input.text for example in dev])
            is_correct = [
                decode_labels(row, self._trainer.groups) == get_hated_groups(example.gold.quads)
                for row, example in zip(probabilities, dev, strict=True)
            ]
            write_json(output_directory / _OUTPUT_FILE, float(np.mean(is_correct)))

        stage_directory = build_derived_stage(
            self._training, f"{DEV_ACCURACY_STAGE}_{round_number}", model, dev, write_accuracy
        )
        return float(read_json(stage_directory / _OUTPUT_FILE))

    def _report_round(
        self, stage_label: str, model: Path, round_number: int, pseudo_labels: list[dict[str, Any]]
    ) -> dict[str, Any]:
        """Log the round's dev accuracy, and return its row of the training report."""
        accuracy = self._compute_dev_accuracy(model, round_number)
        counts = {key: sum(row[key] for row in pseudo_labels) for key in ("consistent", "kept")}
        if accuracy is not None:
            suffix = f", {counts['kept']:,} pseudo-labels kept" if pseudo_labels else ""
            logger.info(f"Stage {stage_label}: dev accuracy {accuracy:.4f}{suffix}.")
        return {"stage": stage_label, "posts": len(pseudo_labels), **counts, "dev_accuracy": accuracy}
