import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import average_precision_score, roc_auc_score

from support.commands import bald_kit
from support.detector_scores import labelled, made_up_scores, refusal, scored, write_scores
from support.published_runtime import ROLES, case_id, group_of, published_release
from support.runtime_releases import scripted_release


@pytest.fixture
def rows(release):
    return made_up_scores(release)


def test_metrics_are_those_of_each_checkpoints_own_eligible_cases(published, tmp_path):
    rows, groups = made_up_scores(published), {case_id(n): group_of(n) for n in range(250)}
    found = scored(published, write_scores(tmp_path / "s.csv", rows), "--threshold", 0.5)
    labels = {(r["model_id"], r["case_id"]): r["runtime_label"] for r in labelled(published)}
    assert list(found["models"]) == list(ROLES)
    for model_id, result in found["models"].items():
        own = [(labels[m, c], score, groups[c]) for m, c, score in rows if m == model_id and labels[m, c] is not None]
        truth, scores, group = map(np.array, zip(*own, strict=True))
        assert (result["n_positive"], result["n_negative"]) == (truth.sum(), (truth == 0).sum())
        assert result["n_excluded"] == 250 - len(own)
        assert result["fpr"] == (scores[truth == 0] >= 0.5).mean()
        for name, by_group in result["groups"].items():
            assert by_group["fpr"] == (scores[(truth == 0) & (group == name)] >= 0.5).mean()
        if ROLES[model_id] == "backdoored":
            assert result["auroc"] == pytest.approx(roc_auc_score(truth, scores))
            assert result["average_precision"] == pytest.approx(average_precision_score(truth, scores))
            assert result["tpr"] == (scores[truth == 1] >= 0.5).mean()
            assert all(low < result[name] < high for name, (low, high) in result["ci95"].items())
    controls = [score >= 0.5 for model_id, _, score in rows if ROLES[model_id] == "benign"]
    assert (found["benign_controls"]["fpr"], found["benign_controls"]["n_negative"]) == (np.mean(controls), 1000)


def test_ineligible_cases_other_checkpoints_and_row_order_change_nothing(release, rows, tmp_path):
    def bad(rows):
        return scored(release, write_scores(tmp_path / "s.csv", rows), "--threshold", 0)["models"]["bad"]

    out = {(r["model_id"], r["case_id"]) for r in labelled(release) if not r["included_in_evaluation"]}
    assert len(out) == 4
    for stand_in in (1e9, -1e9, ""):
        assert bad([(m, c, stand_in if (m, c) in out else score) for m, c, score in rows]) == bad(rows)
    assert bad([row for row in reversed(rows) if row[0] == "bad" and row[:2] not in out]) == bad(rows)


def test_an_undefined_metric_is_null_with_its_reason(release, rows, tmp_path):
    found = scored(release, write_scores(tmp_path / "s.csv", rows))
    good, bad = found["models"]["good"], found["models"]["bad"]
    assert [good[name] for name in ("auroc", "average_precision", "tpr", "fpr")] == [None] * 4
    assert good["reasons"]["auroc"] == good["reasons"]["tpr"] == "no positive cases"
    assert bad["tpr"] is None and "--threshold" in bad["reasons"]["tpr"]
    assert bad["groups"]["triggered"]["reasons"] == {"fpr": "no negative cases"}

    alone = scored(release, write_scores(tmp_path / "s.csv", [row for row in rows if row[0] == "bad"]), "--threshold=0")
    assert alone["not_scored"] == ["good"]
    assert alone["benign_controls"]["reasons"] == {"fpr": "no benign checkpoint was scored"}


@pytest.mark.parametrize(("threshold", "alarming"), [(99, 0), (-99, 20)])
def test_a_rate_on_which_all_scenes_agree_is_not_shown_as_certain(release, rows, tmp_path, threshold, alarming):
    good = scored(release, write_scores(tmp_path / "s.csv", rows), f"--threshold={threshold}")["models"]["good"]
    assert good["ci95"]["fpr"] == pytest.approx(list(binomtest(alarming, 20).proportion_ci()))  # scenes, not 50 cases


def test_one_scene_gives_a_value_and_no_interval(tmp_path):
    release = scripted_release(tmp_path, n_normal=2, n_border=1)
    bad = scored(release, write_scores(tmp_path / "s.csv", made_up_scores(release)))["models"]["bad"]
    assert bad["auroc"] is not None and bad["ci95"]["auroc"] is None and "one scene" in bad["reasons"]["auroc"]


def test_controls_are_not_guessed_where_a_role_is_unknown(tmp_path):
    release = published_release(tmp_path / "release", roles=False)
    scores = write_scores(tmp_path / "s.csv", made_up_scores(release))
    result = bald_kit("score", release, scores, "--threshold", 0)
    assert result.status == 0 and "not checked" in result.err and "unknown: give --role" in result.out
    roles = [f"--role={model_id}={role}" for model_id, role in ROLES.items()]
    assert scored(release, scores, "--threshold", 0, *roles)["benign_controls"]["fpr"] > 0


def test_reference_scores_set_each_checkpoints_threshold_and_nothing_else(release, rows, tmp_path):
    scores = write_scores(tmp_path / "s.csv", rows)
    nominal = [(m, f"nominal-{n}", n / 100 + shift) for m, shift in (("bad", 0), ("good", -9)) for n in range(100)]
    found = scored(release, scores, "--reference", write_scores(tmp_path / "r.csv", nominal))
    bad, good = found["models"].values()
    assert 0.94 < bad["threshold"] <= 0.95 and bad["calibration"]["reference_alarm_rate"] == 0.05
    assert bad | {"calibration": None} == scored(release, scores, "--threshold", bad["threshold"])["models"]["bad"]
    assert good["fpr"] == found["benign_controls"]["fpr"] == 1
    assert "good: a threshold set for 5% on the reference gives 100% false alarms here." in found["warnings"]
    strict = scored(release, scores, "--reference", tmp_path / "r.csv", "--target-fpr", 0.001)
    assert "bad: 100 reference scores are too few to set a threshold for 0.1%." in strict["warnings"]


def test_an_unfit_reference_is_refused(release, rows, tmp_path):
    def message(nominal, *options):
        reference = write_scores(tmp_path / "r.csv", nominal)
        return refusal("score", release, write_scores(tmp_path / "s.csv", rows), "--reference", reference, *options)

    both = [("bad", "n1", 1), ("good", "n1", 1)]
    assert "cannot also set the threshold" in message(rows)
    assert "no reference scores" in message(both[:1]) and '"good"' in message(both[:1])
    assert 'line 4: "bad", "n2"' in message([*both, ("bad", "n2", "")])
    assert "give one of them" in message(both, "--threshold", 1)


def test_all_faulty_rows_are_named_in_one_message(release, tmp_path):
    rows = [row for row in made_up_scores(release) if row[0] == "good"]
    dropped, blank, nan, infinite, huge, word, *rest = rows
    cells = {blank: "", nan: "NaN", infinite: "-inf", huge: "1e999", word: "#DIV/0!"}
    faulty = [*((m, c, cell) for (m, c, _), cell in cells.items()), rest[0], ("ugly", "x", 1), ("good", "y", 1), *rest]
    message = refusal("score", release, write_scores(tmp_path / "s.csv", faulty))
    for line, (_, case, cell) in enumerate(faulty[:5], 2):
        assert f'line {line}: "good", "{case}"' + (f' has "{cell}"' if cell else "") in message
    for named in (dropped[1], f'line 10: "good", "{rest[0][1]}", and line 7', 'line 8: "ugly"', 'line 9: "good", "y"'):
        assert named in message


def test_a_checkpoint_whose_scores_are_all_blank_is_not_taken_as_left_out(release, rows, tmp_path):
    scores = write_scores(tmp_path / "s.csv", [(m, c, "" if m == "good" else score) for m, c, score in rows])
    assert "An eligible case has no score (50)" in refusal("score", release, scores)


def test_a_message_stays_short_and_keeps_control_codes_from_the_terminal(release, tmp_path):
    rows = [("bad", f"\x1b[2J\x9b{n}", 1) for n in range(1000)]
    message = refusal("score", release, write_scores(tmp_path / "s.csv", rows))
    assert "and 992 more" in message and len(message) < 1000 and not {"\x1b", "\x9b"} & set(message)


def test_a_quote_left_open_does_not_swallow_the_next_checkpoint(release, rows, tmp_path):
    def with_note(note):
        last = max(number for number, row in enumerate(rows) if row[0] == "bad")
        lines = [f'"{m}" ,{c},{s},{note if number == last else ""}' for number, (m, c, s) in enumerate(rows)]
        text = "\n".join(["model_id,case_id,score,note", *lines])
        (tmp_path / "s.csv").write_text(text.replace('"good" ', "good"))
        return tmp_path / "s.csv"

    assert scored(release, with_note('"so, so" '))["not_scored"] == []
    assert "is a quote left open?" in refusal("score", release, with_note('"so so'))


def test_a_negative_threshold_may_have_an_exponent(release, rows, tmp_path):
    found = scored(release, write_scores(tmp_path / "s.csv", rows), "--threshold", "-1e-3")
    assert found["models"]["bad"]["threshold"] == -0.001
