"""Case-insensitive search for lexicon terms, with an Aho-Corasick automaton."""

from collections.abc import Iterable


def convert_to_lowercase(text: str) -> str:
    """Lowercase `text`, preserving character offsets. İ is the only character that `str.lower` expands."""
    return text.replace("İ", "i").lower()


class TermMatcher:
    def __init__(self, terms: Iterable[str]) -> None:
        import ahocorasick

        self._automaton = ahocorasick.Automaton()
        for term in filter(None, terms):
            self._automaton.add_word(convert_to_lowercase(term), term)
        self._automaton.make_automaton()

    def find_matches(self, text: str) -> list[tuple[int, str]]:
        """Return (offset, term) for each match in offset order, excluding matches nested in a longer match."""
        matches = self._automaton.iter(convert_to_lowercase(text)) if len(self._automaton) else ()
        outermost_matches, max_end = [], -1
        for start, negative_end, term in sorted((end + 1 - len(term), -end, term) for end, term in matches):
            if -negative_end > max_end:
                outermost_matches.append((start, term))
                max_end = -negative_end
        return outermost_matches
