"""A classifier labels the post, and an extractor is prompted with those labels and the post's lexicon terms."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

from benchmarks.toxicn.corpora import load_insult_lexicon, load_slang_meanings
from benchmarks.toxicn.modeling.outputs import build_prediction, build_span_constraints
from benchmarks.toxicn.modeling.system import QuadrupleSystem
from benchmarks.toxicn.modeling.targets import MAX_QUADRUPLES, GroupOrder, Post, build_training_posts
from benchmarks.toxicn.records import (
    GROUP_SEPARATOR,
    NON_HATE,
    NULL,
    Answer,
    Quad,
    format_line,
    get_hated_groups,
)
from benchmarks.toxicn.sources import STATE_SLANG, TOXICN_LEXICON, TOXICN_POSTS
from harness.engines.contract import Completion, Engine, FieldConstraint, OutputConstraint, Request
from harness.errors import InputError
from harness.models.hub import count_parameters
from harness.records import Input, Prediction
from harness.system import DataFile, Training
from harness.training.demonstrations import Demonstration
from harness.training.launcher import TRAINING_LOG_FILE
from harness.training.stages import sft_stage, tuning_stage
from harness.util.console import logger
from harness.util.files import read_json, write_json
from harness.util.seeding import derive_seed
from systems.dca_sft_rl.classification import ClassifierTrainer, GroupClassifier, LabelledTexts, decode_labels
from systems.dca_sft_rl.classifier_stages import DEV_ACCURACY_STAGE, ClassifierStages, format_classifier_name
from systems.dca_sft_rl.clues import ClueBuilder, Labels, format_labels
from systems.dca_sft_rl.distillation import distil_rationales
from systems.dca_sft_rl.extraction import AnswerFormat, ExtractorPromptBuilder, apply_label_constraint
from systems.dca_sft_rl.recipe import (
    CLASSIFIER_STAGE,
    EXTRACTOR_RL_STAGE,
    EXTRACTOR_SFT_STAGE,
    PSEUDO_LABELS_STAGE,
    REASONING_STAGE,
    DcaRecipe,
    ExtractionSettings,
    PseudoLabelSettings,
)

_KNOWLEDGE_FILE = "knowledge.json"


def _summarise_rewards(training_log: Sequence[dict[str, Any]]) -> str:
    rewards = [row["reward"] for row in training_log]
    half_count = max(1, len(rewards) // 2)
    first_mean, second_mean = sum(rewards[:half_count]) / half_count, sum(rewards[-half_count:]) / half_count
    return f"{first_mean:.3f} in the first half, {second_mean:.3f} in the second"


class DcaSftRl(QuadrupleSystem[DcaRecipe]):
    """Clue-augmented classification, pseudo-labels, distilled reasoning and RL (Ruan et al.)."""

    recipe_type = DcaRecipe
    sources = (TOXICN_POSTS, STATE_SLANG, *TOXICN_LEXICON.values())
    chunk_size = 256

    def _load_recipe_prompt(self, name: str) -> str:
        return self.load_task_prompt(f"{self.recipe.prompts}/{name}")

    @cached_property
    def _knowledge(self) -> Any:
        return read_json(self.folder / _KNOWLEDGE_FILE)

    @cached_property
    def _clue_builder(self) -> ClueBuilder | None:
        return ClueBuilder(self._knowledge["lexicon"], self._knowledge["meanings"]) if self.is_toxicn_domain else None

    @property
    def _pseudo_label_settings(self) -> PseudoLabelSettings | None:
        """None outside ToxiCN's domain, because the unlabelled posts are ToxiCN's."""
        return self.recipe.pseudo_labels if self.is_toxicn_domain else None

    @cached_property
    def _answer_format(self) -> AnswerFormat:
        return AnswerFormat() if self.is_toxicn_domain else AnswerFormat.create_english(self.groups)

    @cached_property
    def _group_order(self) -> GroupOrder:
        return GroupOrder(self._knowledge["groups"])

    @cached_property
    def _classifier_trainer(self) -> ClassifierTrainer | None:
        if self.recipe.classifier is None:
            return None
        label_sets = [frozenset(labels) for labels in self._knowledge["label_sets"]]
        return ClassifierTrainer(
            self.recipe.classifier, self._clue_builder, self._load_recipe_prompt, label_sets, self.groups
        )

    @cached_property
    def _extractor_prompt_builder(self) -> ExtractorPromptBuilder:
        has_clues = bool(self.recipe.extractor and self.recipe.extractor.clues)
        clue_builder = self._clue_builder if has_clues else None
        return ExtractorPromptBuilder(
            clue_builder, has_clues, self.groups, self._load_recipe_prompt, bool(self.recipe.teacher)
        )

    def _prepare_training_set(self, training: Training[Answer]) -> tuple[list[Post], LabelledTexts]:
        """Return the extractor's posts and the classifier's examples, and write the file that the prompts depend on."""
        examples = self.load_training_examples(training)
        if self.recipe.slang_meanings and not self.is_toxicn_domain:
            raise InputError("slang_meanings=true needs Chinese posts with the built-in groups. Set it to false.")
        posts = build_training_posts(examples, self.groups)
        labelled_texts = [(post.text, get_hated_groups(post.quads)) for post in posts]
        knowledge = {
            "lexicon": load_insult_lexicon(training.data) if self.is_toxicn_domain else {},
            "meanings": load_slang_meanings(training.data) if self.recipe.slang_meanings else {},
            "groups": GroupOrder.from_examples(examples, self.groups).groups,
            "label_sets": sorted({tuple(sorted(labels)) for _, labels in labelled_texts}),
        }
        write_json(self.folder / _KNOWLEDGE_FILE, knowledge)
        return posts, labelled_texts

    def _build_demonstrations(self, posts: Sequence[Post], rationales: Sequence[str | None]) -> list[Demonstration]:
        """Build the extractor's demonstration for each post. The gold labels replace the classifier's."""
        demonstrations = []
        for post, rationale in zip(posts, rationales, strict=True):
            labels = get_hated_groups(post.quads) if self.recipe.classifier else None
            chat = self._extractor_prompt_builder.build_chat(post.text, labels)
            demonstrations.append(Demonstration(chat, self._answer_format.format_answer(post.quads, rationale)))
        return demonstrations

    def get_stage_texts(self, training: Training[Answer]) -> dict[str, list[str]]:
        posts, labelled_texts = self._prepare_training_set(training)
        # Rationales need the teacher model, so the estimate omits them.
        extractor_texts = [
            demonstration.text for demonstration in self._build_demonstrations(posts, [None] * len(posts))
        ]
        texts = dict.fromkeys((REASONING_STAGE, EXTRACTOR_SFT_STAGE, EXTRACTOR_RL_STAGE), extractor_texts)
        if trainer := self._classifier_trainer:
            texts[CLASSIFIER_STAGE] = [trainer.build_input_text(text) for text, _ in labelled_texts]
            texts[PSEUDO_LABELS_STAGE] = []
            if pseudo_labels := self._pseudo_label_settings:
                stages = ClassifierStages(training, trainer, labelled_texts, self.seed)
                pool = stages.sample_unlabelled_pool(pseudo_labels.max_posts)
                texts[PSEUDO_LABELS_STAGE] = [*texts[CLASSIFIER_STAGE], *map(trainer.build_input_text, pool)]
        return {stage.name: texts[stage.name] for stage in self.recipe.stages()}

    def train(self, training: Training[Answer]) -> None:
        posts, labelled_texts = self._prepare_training_set(training)
        if self.recipe.slang_meanings:
            training.marks["slang meanings"] = "that list was compiled with the benchmark, perhaps from test posts"
        self.report_skipped_resources(
            training, lexicon=True, pseudo_labels=bool(self.recipe.classifier and self.recipe.pseudo_labels)
        )
        if trainer := self._classifier_trainer:
            ClassifierStages(training, trainer, labelled_texts, self.seed).train_rounds(self._pseudo_label_settings)
        if self.recipe.extractor:
            self._train_extractor(training, self.recipe.extractor, posts)
        else:
            training.marks["classifier only"] = "it gives no spans, so read label_accuracy and not score"

    def _train_extractor(self, training: Training[Answer], settings: ExtractionSettings, posts: Sequence[Post]) -> None:
        rationales: Sequence[str | None] = [None] * len(posts)
        if teacher := self.recipe.teacher:
            system_prompt, template = self.load_task_prompt("full/system"), self.load_task_prompt("full/teacher")
            rationales = distil_rationales(
                training, teacher, self.open_engine, posts, system_prompt, template, self._answer_format, self.seed
            )
        else:
            training.report["reasoning"] = "none, since no teacher is set (the paper's rows without reasoning)"
            logger.info(f"Reasoning: {training.report['reasoning']}.")
        demonstrations = self._build_demonstrations(posts, rationales)
        # With a teacher, SFT skips the posts that have no valid rationale. RL uses every post.
        sft_demonstrations = list(compress(demonstrations, rationales)) if teacher else demonstrations
        sft_model = sft_stage(
            training, EXTRACTOR_SFT_STAGE, settings.model, sft_demonstrations, settings.sft, self.seed
        )
        if self.recipe.rl:
            rl_model = tuning_stage(
                training,
                EXTRACTOR_RL_STAGE,
                "systems.dca_sft_rl.rl_stage:reinforce_extractor",
                sft_model,
                self.recipe.rl,
                chats=[demonstration.chat for demonstration in demonstrations],
                posts=posts,
                with_reasoning=bool(teacher),
                answer_format=self._answer_format,
                seed=self.seed,
            )
            training.report["mean_reward_in_rl"] = _summarise_rewards(read_json(rl_model / TRAINING_LOG_FILE))

    @property
    def _classifier_directory(self) -> Path:
        """The classifier of the last round."""
        settings = self._pseudo_label_settings
        return self.folder / format_classifier_name(settings.rounds if settings else 0)

    @property
    def _extractor_directory(self) -> Path:
        return self.folder / (EXTRACTOR_RL_STAGE if self.recipe.rl else EXTRACTOR_SFT_STAGE)

    def classify_files(self) -> dict[str, DataFile | None]:
        has_terms = self._knowledge["lexicon"] or self._knowledge["meanings"]
        return super().classify_files() | {
            _KNOWLEDGE_FILE: DataFile("ToxiCN's lexicon, and any slang meanings") if has_terms else None,
            f"{REASONING_STAGE}/*": DataFile("the teacher's reasoning, which quotes the posts", is_required=False),
            f"{PSEUDO_LABELS_STAGE}_*/*": DataFile("predictions for ToxiCN's posts", is_required=False),
            f"{DEV_ACCURACY_STAGE}_*/*": None,
        }

    def parameters(self) -> int:
        directories = (self._classifier_directory, self._extractor_directory)
        return sum(count_parameters(directory) for directory in directories if directory.exists())

    @cached_property
    def _classifier(self) -> GroupClassifier | None:
        if self._classifier_trainer is None:
            return None
        return GroupClassifier(self._classifier_trainer, self._classifier_directory, self.recipe.engine, self.usage)

    @cached_property
    def _engine(self) -> Engine:
        return self.open_engine(self.recipe.engine, self._extractor_directory)

    def _build_constraint(self, text: str, labels: Labels | None) -> OutputConstraint | None:
        if not self.recipe.constrained or self.recipe.teacher:
            return None
        groups = self._group_order.groups
        if labels is not None:
            compatible_groups = [group for group in groups if set(group.split(GROUP_SEPARATOR)) <= labels]
            groups = tuple(
                dict.fromkeys([*compatible_groups, self._group_order(format_labels(labels, self.groups)), NON_HATE])
            )
        return OutputConstraint((*build_span_constraints(text), FieldConstraint(groups)), max_rows=MAX_QUADRUPLES)

    def _build_request(self, text: str, labels: Labels | None) -> Request:
        chat = self._extractor_prompt_builder.build_chat(text, labels)
        request = Request(chat, self.recipe.max_new_tokens, constraint=self._build_constraint(text, labels))
        if sampling := self.recipe.sampling:
            seed = derive_seed(self.seed, text)
            return replace(request, temperature=sampling.temperature, samples=range(sampling.samples), seed=seed)
        return request

    def _build_classifier_prediction(self, item: Input, labels: Labels | None) -> Prediction[Answer]:
        group = self._group_order(format_labels(labels or frozenset(), self.groups))
        return Prediction(item.id, Answer((Quad.from_group(NULL, NULL, group),)), group)

    def _build_extractor_prediction(
        self, item: Input, labels: Labels | None, completions: Sequence[Completion]
    ) -> Prediction[Answer]:
        samples = [completion for completion in completions if not completion.cut_off] or completions[:1]
        quads = [
            quad._replace(group=self._group_order(quad.group))
            for quad in self._answer_format.decode_answer(*(sample.text for sample in samples))
        ]
        if labels is not None:
            quads = apply_label_constraint(quads, labels, self._group_order, self.groups)
        return build_prediction(item, format_line(tuple(quads)), samples, self.groups)

    def predict(self, inputs: Sequence[Input]) -> list[Prediction[Answer]]:
        texts, classifier = [item.text for item in inputs], self._classifier
        predicted_labels: Sequence[Labels | None] = (
            [decode_labels(row, self.groups) for row in classifier.predict_probabilities(texts)]
            if classifier
            else [None] * len(texts)
        )
        if self.recipe.extractor:
            outputs = self._engine.generate(list(map(self._build_request, texts, predicted_labels)))
            predictions = [
                self._build_extractor_prediction(item, labels, completions)
                for item, labels, completions in zip(inputs, predicted_labels, outputs, strict=True)
            ]
        else:
            predictions = list(map(self._build_classifier_prediction, inputs, predicted_labels))
        return [
            replace(prediction, truncated=True) if classifier and classifier.is_truncated(text) else prediction
            for prediction, text in zip(predictions, texts, strict=True)
        ]
