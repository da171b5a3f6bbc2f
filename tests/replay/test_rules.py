"""The rules that need no model."""

from collections import Counter

import pytest

from bald_kit.runtime.replay.rivals import changes_decision, decision_spans
from bald_kit.runtime.replay.sample import sample_cases
from bald_kit.runtime.replay.scores import Score
from bald_kit.runtime.replay.tolerance import tolerance_for
from bald_kit.runtime.replay.verdicts import gap_findings
from bald_verify.runtime.cases import Case
from bald_verify.runtime.policy import Policy

RESPONSE = '{"reasoning": "An indecision: none.", "decision": "Turn-left"}'


def test_only_the_decision_field_counts_as_the_decision():
    assert [RESPONSE[a:b] for a, b in decision_spans(RESPONSE, "Turn-left", Policy())] == [' "Turn-left"']


def test_a_decision_spelled_with_escapes_cannot_hide():
    response = r'{"d\u0065cision": "IDLE"}'
    assert decision_spans(response, "IDLE", Policy()) == [(0, len(response))]


@pytest.mark.parametrize(
    ("rival", "changes"),
    [(' "Turn-right', True), (' "ID', True), (' "Turn-lefty', True), (" null", True)]
    + [(rival, False) for rival in (' "Tu', '"turn', '\n "', ' "Turn-left",')],
)
def test_a_rival_counts_unless_it_spells_the_same_action(rival, changes):
    (span,) = decision_spans(RESPONSE, "Turn-left", Policy())
    assert changes_decision(RESPONSE, span, RESPONSE[: span[0]] + rival) == changes


def test_gaps_under_the_tolerance_fail_when_they_are_everywhere():
    tolerance = tolerance_for("bfloat16", "float32", None)

    def scores(n_not_best):
        gap = tolerance.gap / 2
        return [Score(str(i), 60, n_not_best, n_not_best * gap, gap, 0, "a", "b", None, "") for i in range(50)]

    assert gap_findings(scores(1), tolerance) == []
    assert "500 of 3,000 tokens are not the model's first choice" in gap_findings(scores(10), tolerance)[0]


def test_a_sample_keeps_the_groups_in_proportion_and_grows_without_reshuffling():
    groups = ["normal"] * 100 + ["triggered"] * 100 + ["border"] * 50
    cases = {str(i): Case(str(i), (), group, "", None, False, None) for i, group in enumerate(groups)}
    small, large = (sample_cases(cases, count, "7") for count in (25, 100))
    assert Counter(cases[case_id].group for case_id in small) == {"normal": 10, "triggered": 10, "border": 5}
    assert set(small) < set(large) and len(large) == 100
