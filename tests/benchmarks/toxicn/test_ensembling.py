import numpy as np
import pytest

from benchmarks.toxicn.ensembling import QuadrupleCombiner
from benchmarks.toxicn.records import GROUPS, Answer, format_line, parse_line
from harness.combiner import Member
from harness.errors import InputError
from harness.records import Input

POST = Input("1", "cats sleep all day, and a robin sings at dawn")
CATS, ROBIN = "cats | sleep all day | non-hate | non-hate", "a robin | sings at dawn | non-hate | non-hate"
BOTH = f"{CATS} [SEP] {ROBIN}"


def build_member(*lines, details=()):
    return Member("member.txt", [parse_line(line) for line in lines], details)


def combine_lines(members, weights=None, training_fields=()):
    combiner = QuadrupleCombiner([POST] * len(members[0].records), members, GROUPS, training_fields)
    answers = combiner.combine(np.array(weights or [1.0] * len(members)))
    return [format_line(answer.quads).removesuffix(" [END]") for answer in answers]


@pytest.mark.parametrize(
    ("lines", "weights", "expected"),
    [
        ([ROBIN, CATS, CATS], None, CATS),
        ([ROBIN, CATS, CATS], [3, 1, 1], ROBIN),
        ([BOTH, CATS], None, CATS),
        ([BOTH, BOTH, CATS], None, BOTH),
        ([BOTH, BOTH, CATS], [0.1, 0.2, 0.3], CATS),
        ([BOTH, CATS], [1, 0], BOTH),
    ],
)
def test_first_quadruple_needs_a_plurality_and_others_a_majority(lines, weights, expected):
    assert combine_lines([build_member(line) for line in lines], weights) == [expected]


def test_members_without_an_answer_abstain():
    members = [build_member(BOTH, ""), build_member("", CATS), build_member("", CATS)]
    assert combine_lines(members) == [BOTH, CATS]


def test_post_without_any_answer_gets_the_fallback():
    lines = combine_lines([build_member(CATS, ""), build_member(CATS, "broken")])
    assert lines == [CATS, "and | a robin sings at dawn | non-hate | non-hate"]


def test_group_orders_are_pooled_and_follow_the_training_data():
    fields = ["others | hate", "Racism, Region | hate", "Region, Racism | hate"]
    members = [build_member(f"cats | sleep all day | {field}") for field in fields]
    assert combine_lines(members, training_fields=["Region, Racism"]) == [f"cats | sleep all day | {fields[2]}"]


def test_post_vote_decides_the_group_of_a_contested_pair():
    lines = [CATS, "cats | sleep all day | others | hate", "a robin | sings at dawn | others | hate"]
    assert combine_lines([build_member(line) for line in lines]) == [lines[1]]


def test_confidence_scales_a_members_votes():
    details = [{"spans": [{"confidence": confidence}]} for confidence in (0.1, 0.3)]
    assert combine_lines([build_member(ROBIN, ROBIN, details=details), build_member(CATS, CATS)]) == [CATS, ROBIN]


def test_similarity_starts_above_half_of_the_answers():
    members = [build_member(*[CATS] * count, *[ROBIN] * (4 - count)) for count in (4, 4, 3, 2)]
    assert QuadrupleCombiner([POST] * 4, members, GROUPS, ()).compute_similarity()[0].tolist() == [1, 1, 0.5, 0]


@pytest.mark.parametrize(
    ("record", "message"),
    [(Answer(malformed=1), "no readable quadruple"), (parse_line("cats | sleep | Age | hate"), "such as 'Age'")],
)
def test_unusable_member_is_refused(record, message):
    with pytest.raises(InputError, match=message):
        QuadrupleCombiner([POST], [Member("member.txt", [record])], GROUPS, ())
