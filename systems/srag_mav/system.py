"""Stage one extracts (target, argument) pairs, and stage two classifies each pair's group."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import cycle

from pydantic import TypeAdapter

from benchmarks.toxicn.modeling.outputs import build_prediction, build_span_constraints, parse_rows
from benchmarks.toxicn.modeling.system import QuadrupleSystem
from benchmarks.toxicn.modeling.targets import MAX_QUADRUPLES, GroupOrder, Post
from benchmarks.toxicn.records import FIELD_SEPARATOR, Answer, Quad, join_items
from harness.config.training import SftSettings
from harness.engines.contract import Chat, Engine, FieldConstraint, OutputConstraint, Request
from harness.records import Input, Prediction
from harness.system import DataFile, Training
from harness.training.demonstrations import Demonstration, build_row_texts
from harness.training.stages import remove_stage_weights, sft_stage
from harness.util.seeding import derive_seed
from systems.srag_mav.prompting import PromptBuilder, format_pair, parse_group
from systems.srag_mav.recipe import INDEX_STAGE, PREDICTION_STAGE, SECOND_ROUND_STAGE, SFT_STAGE, SragRecipe
from systems.srag_mav.retrieval import Retriever
from systems.srag_mav.voting import ParsedCompletion, ParsedRows, run_voting

_POSTS_FILE = "posts.json"
_MODEL_DIRECTORY = "model"
_FIRST_ROUND_DIRECTORY = "first_round"
_POSTS_ADAPTER = TypeAdapter(list[Post])
_MAX_GROUP_TOKENS = 32


class SragMav(QuadrupleSystem[SragRecipe]):
    """Two-stage extraction with self-retrieval and accumulated voting (Li, Zhang and Chen)."""

    recipe_type = SragRecipe

    @cached_property
    def _prompt_builder(self) -> PromptBuilder:
        return PromptBuilder(self.recipe, self.load_task_prompt)

    @cached_property
    def _posts(self) -> list[Post]:
        return _POSTS_ADAPTER.validate_json((self.folder / _POSTS_FILE).read_bytes())

    @cached_property
    def _group_order(self) -> GroupOrder:
        return GroupOrder(quad.group for post in self._posts for quad in post.quads)

    @cached_property
    def _retriever(self) -> Retriever | None:
        if self.recipe.retrieval is None:
            return None
        eligible_indices = self._find_eligible_examples(self._posts)
        return Retriever(self.recipe.retrieval.model, self._posts, self.folder / INDEX_STAGE, eligible_indices)

    @cached_property
    def _engine(self) -> Engine:
        model = self.folder / _MODEL_DIRECTORY if self.recipe.sft else self.recipe.model
        return self.open_engine(self.recipe.engine, model)

    def _find_eligible_examples(self, posts: Sequence[Post]) -> list[int]:
        """Return the indices of the `posts` that may be few-shot examples, which is none without retrieval."""
        if self.recipe.retrieval is None:
            return []
        max_characters = self.recipe.retrieval.max_example_characters or math.inf
        count_characters = self._prompt_builder.count_example_characters
        return [index for index, post in enumerate(posts) if count_characters(post) <= max_characters]

    def _build_demonstrations(
        self, posts: list[Post], few_shot_examples: list[list[Post]], group_weight: int = 1
    ) -> list[Demonstration]:
        """Build stage one's demonstration for each post, followed by stage two's for each of its quadruples."""
        builder, demonstrations = self._prompt_builder, []
        for post, examples in zip(posts, few_shot_examples, strict=True):
            chat = builder.build_extraction_chat(post.text, examples)
            demonstrations.append(Demonstration(chat, builder.format_extraction_answer(post), source=post.id))
            for quad in post.quads if self.recipe.two_stage else ():
                chat = builder.build_group_chat(post.text, format_pair(quad), examples)
                demonstrations.append(Demonstration(chat, quad.group, source=post.id, weight=group_weight))
        return demonstrations

    def get_stage_texts(self, training: Training[Answer]) -> dict[str, list[str]]:
        posts = self.load_training_posts(training)
        # Retrieval needs a model, and any eligible post is about as long as the post that it would retrieve.
        placeholders = cycle([[posts[index]] for index in self._find_eligible_examples(posts)] or [[]])
        demonstrations = self._build_demonstrations(posts, [next(placeholders) for _ in posts])
        row_texts = build_row_texts(demonstrations, bool(self.recipe.sft and self.recipe.sft.pack))
        texts = {
            INDEX_STAGE: [post.text for post in posts],
            SFT_STAGE: row_texts,
            SECOND_ROUND_STAGE: row_texts,
            PREDICTION_STAGE: [],  # An untuned model processes no text during training.
        }
        return {stage.name: texts[stage.name] for stage in self.recipe.stages()}

    def train(self, training: Training[Answer]) -> None:
        posts = self.load_training_posts(training)
        (self.folder / _POSTS_FILE).write_bytes(_POSTS_ADAPTER.dump_json(posts))
        few_shot_examples: list[list[Post]] = [[] for _ in posts]
        if (retrieval := self.recipe.retrieval) and (retriever := self._retriever):
            texts = [post.text for post in posts]
            training.stage(INDEX_STAGE, [retrieval.model, texts], retriever.save_vectors, [retrieval.model])
            seeds = [derive_seed(self.seed, text) for text in texts]
            few_shot_examples = retriever.retrieve_examples(
                texts, retriever.vectors, 1, retrieval.training_exploration, seeds
            )
            del self._retriever, retriever  # Frees the embedding model.
        if self.recipe.sft:
            self._fine_tune(training, self.recipe.sft, posts, few_shot_examples)

    def _fine_tune(
        self, training: Training[Answer], settings: SftSettings, posts: list[Post], few_shot_examples: list[list[Post]]
    ) -> None:
        second_round = self.recipe.second_round
        name = _FIRST_ROUND_DIRECTORY if second_round else _MODEL_DIRECTORY
        demonstrations = self._build_demonstrations(posts, few_shot_examples)
        first_model = sft_stage(training, name, self.recipe.model, demonstrations, settings, self.seed)
        if second_round:
            updates = {"learning_rate": second_round.learning_rate, "new_tokens": 0, "pruning": None}
            second_settings = settings.model_copy(update=updates)
            demonstrations = self._build_demonstrations(posts, few_shot_examples, second_round.group_weight)
            sft_stage(training, _MODEL_DIRECTORY, first_model, demonstrations, second_settings, self.seed + 1)
            remove_stage_weights(first_model)

    def classify_files(self) -> dict[str, DataFile | None]:
        return super().classify_files() | {
            _POSTS_FILE: DataFile("the training posts"),
            f"{INDEX_STAGE}/*": DataFile("the embeddings of the training posts"),
        }

    def _retrieve_example_sets(self, texts: Sequence[str]) -> list[list[list[Post]]]:
        """Return few-shot examples, indexed by post, then by prompt."""
        if self._retriever is None:
            return [[[]] for _ in texts]
        k = self.recipe.example_count
        seeds = [derive_seed(self.seed, text) for text in texts]
        vectors = self._retriever.embed_texts(texts)
        retrieved = self._retriever.retrieve_examples(texts, vectors, k, self.recipe.examples.exploration, seeds)
        return [[[post] for post in posts] if self.recipe.voting and posts else [posts] for posts in retrieved]

    def _build_requests(
        self,
        build_chat: Callable[[Sequence[Post]], Chat],
        example_sets: list[list[Post]],
        constraint: OutputConstraint,
        max_tokens: int,
    ) -> list[Request]:
        """Build the requests of a single vote, one per example set. `constraint` applies if the recipe enables it."""
        active_constraint = constraint if self.recipe.constrained else None
        return [
            Request(chat, max_tokens, seed=derive_seed(self.seed, chat), constraint=active_constraint)
            for chat in map(build_chat, example_sets)
        ]

    def build_extraction_requests(
        self, texts: Sequence[str], example_sets: list[list[list[Post]]] | None = None
    ) -> list[list[Request]]:
        """Return stage one's requests for each of `texts`, retrieving `example_sets` if they are not passed."""
        request_groups = []
        for text, post_example_sets in zip(texts, example_sets or self._retrieve_example_sets(texts), strict=True):
            group_fields = () if self.recipe.two_stage else (FieldConstraint(self._group_order.groups),)
            constraint = OutputConstraint((*build_span_constraints(text), *group_fields), max_rows=MAX_QUADRUPLES)
            build_chat = partial(self._prompt_builder.build_extraction_chat, text)
            request_groups.append(
                self._build_requests(build_chat, post_example_sets, constraint, self.recipe.max_new_tokens)
            )
        return request_groups

    def predict(self, inputs: Sequence[Input]) -> list[Prediction[Answer]]:
        texts = [item.text for item in inputs]
        example_sets = self._retrieve_example_sets(texts)
        extraction_requests = self.build_extraction_requests(texts, example_sets)
        field_count = 2 if self.recipe.two_stage else 3
        extractions = run_voting(
            self._engine,
            extraction_requests,
            lambda text: parse_rows(text, field_count, self.groups),
            self.recipe.voting,
        )
        if not self.recipe.two_stage:
            return [
                self._build_prediction(item, extraction.rows, [extraction])
                for item, extraction in zip(inputs, extractions, strict=True)
            ]

        group_constraint = OutputConstraint((FieldConstraint(self._group_order.groups),))
        group_requests = [
            self._build_requests(
                partial(self._prompt_builder.build_group_chat, text, pair),
                post_example_sets,
                group_constraint,
                _MAX_GROUP_TOKENS,
            )
            for text, post_example_sets, extraction in zip(texts, example_sets, extractions, strict=True)
            for pair in extraction.rows
        ]
        group_winners = iter(run_voting(self._engine, group_requests, self._parse_canonical_group, self.recipe.voting))
        predictions = []
        for item, extraction in zip(inputs, extractions, strict=True):
            groups = [next(group_winners) for _ in extraction.rows]
            rows = ["|".join([pair, *group.rows]) for pair, group in zip(extraction.rows, groups, strict=True)]
            predictions.append(self._build_prediction(item, rows, [extraction, *groups]))
        return predictions

    def _parse_canonical_group(self, text: str) -> ParsedRows:
        return tuple(map(self._group_order, parse_group(text, self.groups)))

    def _build_prediction(
        self, item: Input, rows: Sequence[str], winners: Sequence[ParsedCompletion]
    ) -> Prediction[Answer]:
        # A pair with an unparsable group stays as a malformed item: it counts as a prediction that matches nothing.
        items = [
            FIELD_SEPARATOR.join(
                Quad.from_group(fields[0], fields[1], self._group_order(fields[2])) if len(fields) == 3 else fields
            )
            for fields in (row.split("|") for row in rows)
        ]
        return build_prediction(item, join_items(items), [winner.completion for winner in winners], self.groups)
