"""Stage 3's prompts and answer format, and the paper's logic constraint."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from benchmarks.toxicn.modeling.mbr_decoding import decode_mbr_from_samples
from benchmarks.toxicn.modeling.outputs import parse_rows
from benchmarks.toxicn.modeling.targets import GroupOrder
from benchmarks.toxicn.records import GROUP_SEPARATOR, GROUPS, HATE, NON_HATE, Quad
from harness.engines.contract import Chat, build_chat
from systems.dca_sft_rl.clues import ClueBuilder, Labels, format_labels


@dataclass(frozen=True)
class AnswerFormat:
    """The groups and the wording of the extractor's answer. The defaults are those of the Chinese prompts."""

    groups: tuple[str, ...] = GROUPS
    reasoning_prefix: str = "分析："
    answer_prefix: str = "答案："
    gold_template: str = "对象是“{target}”，论点是“{argument}”，群体是 {group}。"
    """A gold quadruple in the teacher's prompt."""

    @classmethod
    def create_english(cls, groups: tuple[str, ...]) -> "AnswerFormat":
        """Create the format that the `general` prompts describe."""
        gold_template = "The target is “{target}”, the argument is “{argument}”, and the group is {group}."
        return cls(groups, "Analysis:", "Answer:", gold_template)

    def format_answer(self, quads: Sequence[Quad], rationale: str | None) -> str:
        rows = "\n".join("|".join(quad[:3]) for quad in quads)
        return rows if rationale is None else f"{self.reasoning_prefix}{rationale}\n{self.answer_prefix}\n{rows}"

    def strip_rationale(self, text: str) -> str:
        """Return the text after the last `answer_prefix`, or all of `text` if it has none."""
        return text.rpartition(self.answer_prefix)[2].strip()

    def decode_answer(self, *samples: str) -> list[Quad]:
        """Parse the quadruples of a single sample, or select from several samples by minimum-Bayes-risk decoding."""
        row_counts = Counter(row for text in samples for row in parse_rows(self.strip_rationale(text), 3, self.groups))
        rows = decode_mbr_from_samples(row_counts, len(samples)) if row_counts and len(samples) > 1 else row_counts
        return [Quad.from_group(*row.split("|")) for row in rows]


def apply_label_constraint(
    quads: Sequence[Quad], labels: Labels, group_order: GroupOrder, groups: Sequence[str]
) -> list[Quad]:
    """Make the groups of `quads` consistent with the classifier's `labels`.

    If `labels` is empty, every quadruple becomes non-hate. Otherwise at least one is hateful, and every hateful
    quadruple's groups are a subset of `labels`.
    """

    def constrain_group(quad: Quad, force_hateful: bool) -> str:
        if not labels or (quad.group == NON_HATE and not force_hateful):
            return NON_HATE
        return group_order(format_labels(labels & set(quad.group.split(GROUP_SEPARATOR)) or labels, groups))

    all_non_hate = all(quad.group == NON_HATE for quad in quads)
    return [
        Quad.from_group(quad.target, quad.argument, constrain_group(quad, all_non_hate and index == 0))
        for index, quad in enumerate(quads)
    ]


class ExtractorPromptBuilder:
    """`clue_builder` adds a line of lexicon terms, and `show_labels` a line with the classifier's labels."""

    def __init__(
        self,
        clue_builder: ClueBuilder | None,
        show_labels: bool,
        groups: Sequence[str],
        load_prompt: Callable[[str], str],
        with_reasoning: bool,
    ) -> None:
        self._clue_builder, self._show_labels, self._groups = clue_builder, show_labels, groups
        self._system_prompt = load_prompt("system")
        self._template = load_prompt("extract_with_reasoning" if with_reasoning else "extract")

    def build_chat(self, text: str, labels: Labels | None) -> Chat:
        """Build the prompt for `text`. `labels` is None if the recipe has no classifier."""
        clue_lines = [self._clue_builder.build_extractor_clue(text)] if self._clue_builder else []
        if self._show_labels and labels is not None:
            clue_lines.append(f"{HATE}: {format_labels(labels, self._groups)}" if labels else NON_HATE)
        return build_chat(self._system_prompt, self._template, text, clue="".join(f"{line}\n" for line in clue_lines))
