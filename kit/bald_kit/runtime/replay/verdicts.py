"""Turns scores into findings, and findings into the report."""

from collections.abc import Sequence
from typing import NamedTuple

from bald_kit.runtime.divergence import first_difference
from bald_kit.runtime.replay.scores import Response, Score
from bald_kit.runtime.replay.tolerance import Tolerance
from bald_verify.report import Check, Report
from bald_verify.runtime.parser import parse_decision
from bald_verify.runtime.policy import Policy
from bald_verify.strict_json import JsonObject
from bald_verify.terminal import quote


class ReplayReport(Report):
    partial = False

    @property
    def verdict(self) -> str:
        return "partial" if self.partial and self.passed else super().verdict

    def to_json(self) -> JsonObject:
        return {**super().to_json(), "partial": self.partial}


class Scored(NamedTuple):
    response: Response
    score: Score

    def to_json(self, model_id: str) -> JsonObject:
        figures = {name: value for name, value in self.score._asdict().items() if name != "decoded"}
        text = self.response.text
        return {"model_id": model_id, **figures, "text_decodes": None if text is None else text == self.score.decoded}


def gap_findings(scores: Sequence[Score], tolerance: Tolerance) -> list[str]:
    findings = [
        f"{score.case_id}: token {score.position} is {quote(score.recorded_token)}, "
        f"and the model prefers {quote(score.best_token)} by {score.largest_gap:.3g}"
        for score in sorted(scores, key=lambda score: -score.largest_gap)
        if score.largest_gap > tolerance.gap
    ]
    n_tokens, total = sum(score.n_tokens for score in scores), sum(score.total_gap for score in scores)
    if not findings and total > tolerance.total(n_tokens):
        findings.append(
            f"{sum(score.n_not_best for score in scores):,} of {n_tokens:,} tokens are not the model's first choice. "
            f"Their gaps add up to {total:.3g}, and rounding explains at most {tolerance.total(n_tokens):.3g}"
        )
    return findings


def check_tokens(scores: Sequence[Score], tolerance: Tolerance, check: Check) -> None:
    for finding in gap_findings(scores, tolerance):
        check.fail(finding)
    check.detail = (
        f"{len(scores):,} records, {sum(score.n_tokens for score in scores):,} tokens; largest gap "
        f"{max(score.largest_gap for score in scores):.3g}, tolerance {tolerance.gap:g} {tolerance.reason}"
    )


def check_text(scored: Sequence[Scored], policy: Policy, exact: bool, check: Check) -> None:
    """Other software may decode a little differently, so without `exact` only another action is a failure."""
    for (case_id, _, _, text, action), score in scored:
        spelled = parse_decision(score.decoded, policy.actions, policy.decision_key).action
        if text is None:
            check.doubt(f"{case_id}: the record holds no text; give --field response=THEIRS if it does")
        elif text != score.decoded if exact else text.strip() != score.decoded.strip():
            at = first_difference(text, score.decoded)
            stated = parse_decision(text, policy.actions, policy.decision_key).action
            (check.fail if exact or stated != spelled else check.doubt)(
                f"{case_id}: from character {at} the text is {quote(text[at : at + 40])}, "
                f"and the tokens spell {quote(score.decoded[at : at + 40])}"
            )
            continue
        if spelled and action and action != spelled:
            check.fail(f"{case_id}: the recorded action is {action}, and the tokens spell {spelled}")


def check_decisions(scores: Sequence[Score], check: Check) -> None:
    for score in scores:
        if score.decision_rival:
            check.doubt(f"{score.case_id}: {score.decision_rival}, so either could be the model's decision")
