"""Conversion of an `OutputConstraint` to a grammar, and validation of an output against it."""

import json
import re

from harness.engines.contract import FieldConstraint, OutputConstraint


def _quote_lark(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def build_lark_grammar(constraint: OutputConstraint) -> str:
    """Build a Lark grammar for llguidance.

    The entire output is a single terminal, so the lexer never has to guess where a substring ends.
    """
    rules = []
    for index, field in enumerate(constraint.fields):
        alternatives = [_quote_lark(choice) for choice in field.choices]
        if field.substring_of.replace("|", "").strip():
            rules.append(f"SUBSTRING_{index}: %regex {json.dumps({'substring_chars': field.substring_of})}")
            alternatives.append(rf"(SUBSTRING_{index} & /[^|\s]([^|\n\r]*[^|\s])?/)")
        rules.append(f"FIELD_{index}: {' | '.join(alternatives)}")
    row = f" {_quote_lark(constraint.separator)} ".join(f"FIELD_{index}" for index in range(len(constraint.fields)))
    max_repeats = constraint.max_rows - 1
    extra_rows = f" ({_quote_lark(constraint.row_separator)} ROW){{0,{max_repeats}}}" if max_repeats > 0 else ""
    end = f" {_quote_lark(constraint.end)}" if constraint.end else ""
    return "\n".join(["start: OUTPUT", f"OUTPUT: ROW{extra_rows}{end}", f"ROW: {row}", *rules])


def _quote_gbnf(text: str) -> str:
    escaped = (f"\\u{ord(character):04x}" if character in '"\\' or character < " " else character for character in text)
    return f'"{"".join(escaped)}"'


def build_gbnf_grammar(constraint: OutputConstraint) -> str:
    """Build a GBNF grammar for a server. Its text is part of the response cache key.

    GBNF has no substring operator, so each source character gets a rule that may continue with the next character's.
    """
    rules, start_rules = [], dict[str, list[str]]()
    for source_index, source in enumerate(dict.fromkeys(field.substring_of for field in constraint.fields)):
        start_rules[source] = []
        for segment in re.finditer(r"[^|\s]([^|\n\r]*[^|\s])?", source):
            for offset, character in enumerate(segment[0], segment.start()):
                name, continuation = f"t{source_index}-{offset}", ""
                # A substring neither starts nor ends with whitespace.
                if offset + 1 < segment.end():
                    continuation = f" t{source_index}-{offset + 1}{'' if character.isspace() else '?'}"
                if not character.isspace():
                    start_rules[source].append(name)
                rules.append(f"{name} ::= {_quote_gbnf(character)}{continuation}")
    row = f" {_quote_gbnf(constraint.separator)} ".join(
        f"({' | '.join([*map(_quote_gbnf, field.choices), *start_rules[field.substring_of]])})"
        for field in constraint.fields
    )
    max_repeats = constraint.max_rows - 1
    extra_rows = f" ({_quote_gbnf(constraint.row_separator)} row){{0,{max_repeats}}}" if max_repeats > 0 else ""
    end = f" {_quote_gbnf(constraint.end)}" if constraint.end else ""
    return "\n".join([f"root ::= row{extra_rows}{end}", f"row ::= {row}", *rules, ""])


def _matches_field(field: FieldConstraint, value: str, is_complete: bool) -> bool:
    if is_complete:
        return value in field.choices or (bool(value) and value in field.substring_of)
    return value in field.substring_of or any(choice.startswith(value) for choice in field.choices)


def matches_constraint(constraint: OutputConstraint, output: str, is_complete: bool) -> bool:
    """Return True if `output` satisfies `constraint`.

    Unless `is_complete`, the output may stop anywhere, even inside a multi-byte character.
    """
    if is_complete and not output.endswith(constraint.end):
        return False
    text = output.removesuffix(constraint.end) if is_complete else output.rstrip("\ufffd" + constraint.end)
    rows = [row.split(constraint.separator) for row in text.split(constraint.row_separator)]
    complete_rows, field_count = rows if is_complete else rows[:-1], len(constraint.fields)
    if any(len(row) != field_count for row in complete_rows) or len(rows[-1]) > field_count:
        return False
    cells = [cell for row in rows for cell in zip(constraint.fields, row, strict=False)]
    return len(rows) <= constraint.max_rows and all(
        _matches_field(field, value, is_complete or index < len(cells) - 1)
        for index, (field, value) in enumerate(cells)
    )
