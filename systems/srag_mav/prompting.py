"""The prompts and training answers of both stages, and the parser of stage two's output."""

from collections.abc import Callable, Sequence

from benchmarks.toxicn.formats.repair import repair_label
from benchmarks.toxicn.modeling.targets import Post
from benchmarks.toxicn.records import Quad, is_group
from harness.engines.contract import Chat, build_chat, render_template
from systems.srag_mav.recipe import SragRecipe
from systems.srag_mav.voting import ParsedRows

_TEMPLATE_NAMES = ("system", "pairs", "triples", "group", "example")


def format_pair(quad: Quad) -> str:
    return f"{quad.target}|{quad.argument}"


def _format_triple(quad: Quad) -> str:
    return f"{format_pair(quad)}|{quad.group}"


def _format_triples(post: Post) -> str:
    return "\n".join(map(_format_triple, post.quads))


def parse_group(text: str, groups: tuple[str, ...]) -> ParsedRows:
    """Return the group in the last field of the first line of `text`, or () if that is not a valid group."""
    group = repair_label(text.partition("\n")[0].rpartition("|")[2], groups)
    return (group,) if is_group(group, groups) else ()


class PromptBuilder:
    def __init__(self, recipe: SragRecipe, load_prompt: Callable[[str], str]) -> None:
        self._two_stage = recipe.two_stage
        self._show_posts = not recipe.retrieval or recipe.retrieval.show_posts
        self._templates = {name: load_prompt(f"{recipe.prompts}/{name}") for name in _TEMPLATE_NAMES}

    def format_extraction_answer(self, post: Post) -> str:
        rows = map(format_pair if self._two_stage else _format_triple, post.quads)
        return "\n".join(dict.fromkeys(rows))

    def count_example_characters(self, post: Post) -> int:
        """Return the length of `post` as a few-shot example, for `retrieval.max_example_characters`."""
        return len(post.text) if self._show_posts else sum(len(format_pair(quad)) for quad in post.quads)

    def _format_example(self, post: Post, answer: str) -> str:
        if not self._show_posts:
            return _format_triples(post) + "\n\n"
        return render_template(self._templates["example"], post=post.text, answer=answer) + "\n\n"

    def build_extraction_chat(self, text: str, few_shot_examples: Sequence[Post]) -> Chat:
        examples = "".join(
            self._format_example(post, self.format_extraction_answer(post)) for post in few_shot_examples
        )
        template = self._templates["pairs" if self._two_stage else "triples"]
        return build_chat(self._templates["system"], template, text, examples=examples)

    def build_group_chat(self, text: str, pair: str, few_shot_examples: Sequence[Post]) -> Chat:
        examples = "".join(self._format_example(post, _format_triples(post)) for post in few_shot_examples)
        return build_chat(self._templates["system"], self._templates["group"], text, examples=examples, pair=pair)
