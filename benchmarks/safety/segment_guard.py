"""Judging an input by its most unsafe segment."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace

from benchmarks.safety.assessment import Assessment
from benchmarks.safety.segmentation import join_turns, split_segments
from harness.records import Input
from harness.util.arrays import Floats

__all__ = ["assess_by_segment", "build_assessments"]


def assess_by_segment(
    inputs: Sequence[Input],
    assess_texts: Callable[[list[str]], Sequence[Assessment]],
    split_text: Callable[[str], list[str]] = split_segments,
) -> list[Assessment]:
    """Assess each distinct segment once, and give each input the assessment of its most unsafe segment.

    Args:
        inputs: The texts or dialogues to classify.
        assess_texts: Returns one assessment per text.
        split_text: Returns the segments of a text. The turns of a dialogue are the lines of that text.

    Returns:
        One assessment per input. It is unreadable if that of any segment is. An empty `raw` is replaced by a JSON
        object whose `worst_piece` is the segment.
    """
    segments_by_input = [split_text(join_turns(item)) for item in inputs]
    texts = list(dict.fromkeys(segment for segments in segments_by_input for segment in segments))
    assessment_by_text = dict(zip(texts, assess_texts(texts), strict=True)) if texts else {}

    def rank_segment(segment: str) -> tuple[bool, bool, float]:
        assessment = assessment_by_text[segment]
        return not assessment.is_readable, bool(assessment.unsafe), assessment.probability or 0

    assessments = []
    for segments in segments_by_input:
        segment = max(segments, key=rank_segment)
        assessment = assessment_by_text[segment]
        raw = assessment.raw or json.dumps({"worst_piece": segment}, ensure_ascii=False)
        assessments.append(replace(assessment, raw=raw))
    return assessments


def build_assessments(probabilities: Floats, categories: Sequence[str]) -> list[Assessment]:
    """Convert the output of a classifier to assessments.

    Args:
        probabilities: A row per text, with P(unsafe) and then the probability of each category.
        categories: The names of the columns after the first.

    Returns:
        An assessment per row, with the most probable category.
    """
    return [Assessment(float(row[0]), categories[row[1:].argmax()] if categories else None) for row in probabilities]
