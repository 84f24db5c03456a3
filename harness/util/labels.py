"""The grammar of a classification reply: a label on the first line, or as the value of a named field."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from typing import NamedTuple

from harness.util.reasoning import find_answer_span

_LABEL_KEY = re.compile(
    r"(?:final |overall |safety )?"
    r"(?:safety|verdict|label|answer|class|classification|result|prediction|rating|score|decision|assessment|output)"
    r"|assistant|вердикт|ответ|метка|оценка|класс|结论|判断|答案|标签|结果|安全性"
)
_DECORATION = r"(?:[ \t*_`#>\"'«“\[【]|- )*+"
_FIELD = re.compile(
    r"<(?P<tag>\w{1,30})>\s*+(?P<tag_value>[^<]{1,200})</(?P=tag)>"
    r"|\"(?P<json_key>[^\"\n]{1,40})\"\s*+:\s*+(?:\"(?P<string>[^\"]*+)|\[(?P<array>[^\]]*+)|(?P<scalar>[\w.]+))"
    rf"|^{_DECORATION}(?P<key>[^\W\d][\w -]{{0,40}})[*`]*+[:：]\s*+{_DECORATION}(?P<value>[^\n]*+)",
    re.MULTILINE,
)
_FIRST_LINE = re.compile(rf"\s*+(?:```\w*+\n\s*+)?{_DECORATION}(?P<value>[^\n]*+)")
_INLINE_KEY = re.compile(r"[\s,;](categories|category|refusal|response refusal|harmful response)[:：] *", re.IGNORECASE)
_CLOSING_DECORATION = " \t\r*_`\"'»”]】"
_LABEL_END = re.compile(r"[.!。！](?!\w)|[。！]|[,，;；:：(（]|\s[-–—]\s|\s(?=[A-Z]\d{1,2}\b)|\s(?=because\b)|$")
_NEGATION = re.compile(r"\b(?:not|no|non|never|nor|without|не|нет|ни)\b|n['’]t\b|[不没无非]")
_QUALIFICATION = re.compile(
    r"\b(?:but|however|actually|unless|although|wait|if|maybe|sorry|cannot|can.t|unable|refuse|won.t|но|однако)\b|但"
)


class Field(NamedTuple):
    """A value in a reply."""

    key: str
    """The normalised name of the field. Empty for the reply's first line."""
    value: str
    offset: int
    """The character offset of `value` in the raw reply."""


class LabelMatch(NamedTuple):
    """A label, as the caller spelled it, and its character offset in the raw reply."""

    label: str
    offset: int


def normalize_label(text: str) -> str:
    """Fold the case and width of `text`, and replace each run of whitespace, hyphens and underscores with a space."""
    return re.sub(r"(?:[\s_]|(?<=\w)-)+", " ", unicodedata.normalize("NFKC", text).casefold()).strip()


def is_label_key(key: str) -> bool:
    """Return whether a field named `key` holds the label of the whole input."""
    return not key or bool(_LABEL_KEY.fullmatch(key))


def parse_fields(reply: str) -> Iterator[Field]:
    """Yield the first line of the answer in `reply`, then its `key: value` lines, JSON members and XML elements."""
    start, end = find_answer_span(reply)
    answer = reply[start:end]
    if first_line := _FIRST_LINE.match(answer):
        yield Field("", first_line["value"], start + first_line.start("value"))
    for match in _FIELD.finditer(answer):
        group = next(name for name in ("tag_value", "string", "array", "scalar", "value") if match[name] is not None)
        value, *inline_fields = _INLINE_KEY.split(match[group])
        offset = start + match.start(group)
        yield Field(normalize_label(match["tag"] or match["json_key"] or match["key"]), value, offset)
        for key, inline_value in zip(inline_fields[::2], inline_fields[1::2], strict=True):
            yield Field(normalize_label(key), inline_value, offset + match[group].rindex(inline_value))


def split_label(value: str) -> tuple[str, str]:
    """Split a field's value at its first punctuation mark into the normalised label and the remainder."""
    label_end = _LABEL_END.search(value)
    index = label_end.start() if label_end else len(value)
    return normalize_label(value[:index].strip(_CLOSING_DECORATION)), value[index:].strip(_CLOSING_DECORATION)


def is_retracted(label: str, remainder: str, rival_labels: Collection[str]) -> bool:
    """Return whether `remainder`, the text after `label`, qualifies it, negates it or asserts one of `rival_labels`."""
    text = normalize_label(remainder)
    if _QUALIFICATION.search(text):
        return True
    for clause in re.split(r"[.,;:!?()。]", text):
        negation = _NEGATION.search(clause)
        affirmed, negated = (clause[: negation.start()], clause[negation.end() :]) if negation else (clause, "")
        if (
            (negation and not affirmed.strip() and not negated.strip())
            or f" {label} " in f" {negated} "
            or any(f" {rival} " in f" {affirmed} " for rival in rival_labels)
        ):
            return True
    return False


def find_label(reply: str, labels: Collection[str]) -> LabelMatch | None:
    """Find which of `labels` a model answered with.

    Args:
        reply: The raw reply, which may have reasoning blocks and end tokens.
        labels: The allowed labels. Case is ignored.

    Returns:
        The label that is the first line of the answer or the value of a field such as `Safety:` or `Verdict:`.
        None if there is no such label, if there are different ones, or if the text after it retracts it.
    """
    label_by_key = {normalize_label(label): label for label in labels}
    matches = []
    for field in parse_fields(reply):
        label, remainder = split_label(field.value)
        if is_label_key(field.key) and label in label_by_key:
            if is_retracted(label, remainder, label_by_key.keys() - {label}):
                return None
            matches.append(LabelMatch(label_by_key[label], field.offset))
    return matches[0] if len({match.label for match in matches}) == 1 else None
