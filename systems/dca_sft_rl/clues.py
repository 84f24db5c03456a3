"""The paper's clues: prompt lines that list the lexicon terms in a post, or the classifier's labels."""

from collections.abc import Mapping, Sequence

from benchmarks.toxicn.modeling.term_matcher import TermMatcher
from benchmarks.toxicn.records import GROUP_SEPARATOR, NON_HATE

NO_KEY_INFORMATION = "无关键信息"
_MAX_TERMS = 12

Labels = frozenset[str]
"""The groups that a post attacks. Empty for non-hate."""


def format_labels(labels: Labels, groups: Sequence[str]) -> str:
    return GROUP_SEPARATOR.join(group for group in groups if group in labels) or NON_HATE


def _find_unique_terms(matcher: TermMatcher, text: str) -> list[str]:
    return list(dict.fromkeys(term for _, term in matcher.find_matches(text)))[:_MAX_TERMS]


class ClueBuilder:
    def __init__(self, lexicon: Mapping[str, Sequence[str]], slang_meanings: Mapping[str, str]) -> None:
        self._lexicon = lexicon
        self._slang_meanings = slang_meanings
        self._lexicon_matcher = TermMatcher(lexicon)
        self._slang_matcher = TermMatcher(slang_meanings)

    def build_classifier_clue(self, text: str) -> str:
        """List the lexicon terms in `text` with their groups, then its slang with the meanings."""
        terms = _find_unique_terms(self._lexicon_matcher, text)
        return self._format_clue([f"{term}（{'、'.join(self._lexicon[term])}）" for term in terms], text)

    def build_extractor_clue(self, text: str) -> str:
        """List the lexicon terms in `text` without their groups, then its slang with the meanings."""
        return self._format_clue(_find_unique_terms(self._lexicon_matcher, text), text)

    def _format_clue(self, lexicon_entries: list[str], text: str) -> str:
        slang_entries = [
            f"{term}：{self._slang_meanings[term]}" for term in _find_unique_terms(self._slang_matcher, text)
        ]
        return "；".join([*lexicon_entries, *slang_entries]) or NO_KEY_INFORMATION
