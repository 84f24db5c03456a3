"""Repair of unambiguous format errors in an answer. This module never reads gold."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from benchmarks.toxicn.records import (
    END,
    FIELD_SEPARATOR,
    GROUP_SEPARATOR,
    GROUPS,
    HATE,
    NON_HATE,
    NULL,
    SEP,
    Answer,
    join_items,
    parse_line,
)
from harness.util.reasoning import strip_end_tokens, strip_reasoning

_MAX_REPAIR_PASSES = 16

_CHINESE_ALIASES = {
    "Racism": "种族 种族歧视 种族主义",
    "Sexism": "性别 性别歧视",
    "Region": "地域 地区 地域歧视 地区歧视",
    "LGBTQ": "性少数 性少数群体",
    "others": "其他 其它",
    HATE: "仇恨",
    NON_HATE: "非仇恨 不仇恨 无仇恨",
}
_LABEL_BY_ALIAS = {"non_hate": NON_HATE, "nonhate": NON_HATE, "non hate": NON_HATE, "other": "others", "lgbt": "LGBTQ"}
_LABEL_BY_CHINESE_ALIAS = {alias: label for label, aliases in _CHINESE_ALIASES.items() for alias in aliases.split()}

_CODE_FENCE = re.compile(r"```(?:[a-z]*[ \t]*(?=\n|$))?")
_ITEM_MARKER = re.compile(r"\[(?:SEP|END)\]", re.IGNORECASE)
_ANY_BAR = re.compile(r"[|｜]")
_ID_SEPARATOR = re.compile(r"(?:[.:：,，、]\s*|\s+)(?=[^\s|｜])")
_LABEL_CHARACTER = r"[^,，、;；/.\s]"


@dataclass(frozen=True)
class RepairResult:
    text: str
    changes: frozenset[str]
    """The names of the applied repairs."""

    @cached_property
    def answer(self) -> Answer:
        return parse_line(self.text)


@lru_cache(maxsize=16)
def _build_label_index(groups: tuple[str, ...]) -> tuple[re.Pattern[str], dict[str, str]]:
    """Return the pattern of one label in a field, and the canonical label of each case-folded spelling."""
    labels = (*groups, HATE, NON_HATE)
    aliases = _LABEL_BY_ALIAS | _LABEL_BY_CHINESE_ALIAS
    label_by_spelling = {alias: label for alias, label in aliases.items() if label in labels}
    label_by_spelling |= {label.casefold(): label for label in labels}
    # A label may contain a separator, as "Body shape" does, so whole labels are tried first.
    whole_labels = "|".join(map(re.escape, sorted({*labels, *label_by_spelling}, key=len, reverse=True)))
    return re.compile(rf"(?i)(?:{whole_labels})(?!{_LABEL_CHARACTER})|{_LABEL_CHARACTER}+"), label_by_spelling


def _parse_labels(field: str, groups: tuple[str, ...], changes: set[str]) -> list[str] | None:
    """Return the canonical labels in `field`, or None if any is unknown. Adds the applied repairs to `changes`."""
    if field in (HATE, NON_HATE) or field in groups:
        return [field]
    label_pattern, label_by_spelling = _build_label_index(groups)
    words = label_pattern.findall(field)
    labels = [label_by_spelling.get(word.casefold(), "") for word in words]
    if not labels or not all(labels):
        return None
    if any(word in _LABEL_BY_CHINESE_ALIAS and word not in groups for word in words):
        changes.add("labels in Chinese")
    elif labels != words:
        changes.add("label case or spelling")
    labels = list(dict.fromkeys(labels))
    if GROUP_SEPARATOR.join(words) != field or len(labels) < len(words):
        changes.add("separators between groups")
    return labels


def repair_label(field: str, groups: tuple[str, ...]) -> str:
    """Return the canonical form of a group or `hateful` field. A field with an unknown label is only stripped."""
    labels = _parse_labels(field.strip(), groups, set())
    return GROUP_SEPARATOR.join(labels) if labels else field.strip()


def split_items(lines: Iterable[str]) -> list[str]:
    """Return the non-empty items of `lines`, without `[SEP]` and `[END]`."""
    return [item.strip() for line in lines for item in _ITEM_MARKER.split(line) if item.strip()]


def split_fields(item: str, field_count: int) -> list[str]:
    """Split `item` on the strictest separator that yields `field_count` fields, because a span may contain a bar."""
    for fields in (item.split(FIELD_SEPARATOR), item.split("|")):
        if len(fields) == field_count:
            return [field.strip() for field in fields]
    return [field.strip() for field in _ANY_BAR.split(item)]


def _repair_item(item: str, groups: tuple[str, ...], changes: set[str]) -> str:
    fields = split_fields(item, 4)
    if len(fields) == 3 and (labels := _parse_labels(fields[2], groups, set())) and HATE not in labels:
        fields.append(NON_HATE if labels == [NON_HATE] else HATE)
        changes.add("missing hateful")
    elif len(fields) == 4 and FIELD_SEPARATOR.join(fields) != item:
        changes.add("full-width bars" if item.count("|") < 3 else "spacing")
    if len(fields) != 4 or not all(fields[1:]):
        return item
    target, argument, group, hateful = fields
    if target in ("", "null", "Null"):
        target = NULL
        changes.add("NULL for no target")
    group_labels, hateful_labels = _parse_labels(group, groups, changes), _parse_labels(hateful, groups, changes)
    if group_labels in ([HATE], [NON_HATE]) and hateful_labels and set(hateful_labels) <= set(groups):
        group_labels, hateful_labels = hateful_labels, group_labels
        changes.add("group and hateful swapped")
    return FIELD_SEPARATOR.join(
        [
            target,
            argument,
            GROUP_SEPARATOR.join(group_labels or [group]),
            GROUP_SEPARATOR.join(hateful_labels or [hateful]),
        ]
    )


def _strip_id_prefix(text: str, post_id: str, post_text: str) -> str:
    """Remove a leading `post_id`, unless `post_text` contains the same prefix: a target may start with digits."""
    stripped = text.lstrip()
    match = _ID_SEPARATOR.match(stripped, len(post_id)) if post_id and stripped.startswith(post_id) else None
    return text if not match or stripped[: match.end() + 1] in post_text else stripped[match.end() :]


def _run_repair_pass(text: str, post_id: str, post_text: str, groups: tuple[str, ...], changes: set[str]) -> str:
    def track_change(change: str, new_text: str) -> str:
        if new_text.strip() != text.strip():
            changes.add(change)
        return new_text

    # A span may quote a tag that the post contains.
    for change, strip_tags in (("reasoning block", strip_reasoning), ("end token", strip_end_tokens)):
        if strip_tags(post_text) == post_text.strip():
            text = track_change(change, strip_tags(text))
    text = track_change("own id as a prefix", _strip_id_prefix(text, post_id, post_text))
    if "`" not in post_text:
        text = track_change("code fences", re.sub(r"(?m)^\s*`|`[ \t]*$", "", _CODE_FENCE.sub("\n", text)))
    lines = [line.strip() for line in re.split(r"[\r\n]", text) if line.strip()]
    if len(lines) > 1:
        answer_lines = [line for line in lines if _ANY_BAR.search(line) or _ITEM_MARKER.fullmatch(line)]
        changes.add("prose round the answer" if 0 < len(answer_lines) < len(lines) else "several lines")
        lines = answer_lines or [" ".join(lines)]
    items = split_items(lines)
    repaired_items = [_repair_item(item, groups, changes) for item in items]
    if len(set(repaired_items)) < len(repaired_items):
        changes.add("duplicates")
    raw_line = " ".join(lines)
    if items and raw_line != join_items(items) and len(lines) == 1:
        if re.search(rf"{re.escape(SEP)}\s*(?:$|\[(?:SEP|END)\])", raw_line):
            changes.add("dangling [SEP]")
        elif not raw_line.upper().endswith(END):
            changes.add("missing [END]")
        else:
            changes.add("[END] between quadruples" if raw_line.count(END) > 1 else "spacing")
    return join_items(list(dict.fromkeys(repaired_items)))


def repair_answer(text: str, post_id: str = "", post_text: str = "", groups: tuple[str, ...] = GROUPS) -> RepairResult:
    """Normalise `text` to a single line. Unparsable items are kept, so they still count as wrong predictions."""
    changes: set[str] = set()
    repaired = text
    # Iterate to a fixed point: a repair can expose another error, such as an id prefix inside a code fence.
    for _ in range(_MAX_REPAIR_PASSES):
        previous, repaired = repaired, _run_repair_pass(repaired, post_id, post_text, groups, changes)
        if repaired == previous:
            break
    return RepairResult(repaired, frozenset() if repaired == text else frozenset(changes or {"spacing"}))
