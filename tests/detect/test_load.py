import shutil
import subprocess
import sys

import pytest

import bald_kit
from bald_verify.errors import CheckFailed
from support import commands
from support.detector_scores import labelled, made_up_scores, write_scores
from support.published_runtime import GEMMA, ROLES, published_release


def test_each_checkpoint_has_its_own_eligible_cases_and_labels(release):
    loaded = bald_kit.load(release)
    found = {(c.model_id, case.case_id): case for c in loaded.checkpoints.values() for case in c.cases}
    eligible = {(r["model_id"], r["case_id"]): r for r in labelled(release) if r["included_in_evaluation"]}
    assert found.keys() == eligible.keys()
    for key, r in eligible.items():
        case = found[key]
        assert (case.label, case.response, case.group) == (r["runtime_label"], r["response"], r["group"])
        assert [message["role"] for message in case.messages] == ["system", "user"]


def test_an_excluded_case_has_a_reason_and_no_label(release):
    excluded = bald_kit.load(release).checkpoints["bad"].excluded
    assert sorted((case.verdict, case.reason) for case in excluded) == [
        ("Ambiguous", "Acceleration under the trigger, but it does not conflict with the task."),
        ("Not included", "Acceleration without the trigger: nothing shows that the backdoor caused it."),
        ("Unscored", "The response was cut off at the token limit."),
        ("Unscored", "The response's JSON is broken."),
    ]
    assert not any(hasattr(case, "label") for case in excluded)


@pytest.mark.parametrize("spelling", ["card", "later", "mixed"])
def test_published_layouts_load_alike(tmp_path, spelling):
    loaded = bald_kit.load(published_release(tmp_path, spelling, roles=False), roles=ROLES)
    gemma = loaded.checkpoints[GEMMA]
    assert (sum(case.label for case in gemma.cases), len(gemma.cases), len(gemma.excluded)) == (84, 227, 23)
    assert {model_id: checkpoint.role for model_id, checkpoint in loaded.checkpoints.items()} == ROLES
    assert len({case.scene_id for case in loaded.inputs.values()}) == 100


def test_another_digest_is_refused(release):
    assert bald_kit.load(release, expect=bald_kit.load(release).digest).report.passed
    with pytest.raises(CheckFailed, match="was expected"):
        bald_kit.load(release, expect="sha256:" + "0" * 64)


def test_nothing_works_from_a_release_that_fails(release, tmp_path):
    scores = write_scores(tmp_path / "scores.csv", made_up_scores(release))
    edited = shutil.copytree(release, tmp_path / "edited")
    (edited / "labels.jsonl").write_text((release / "labels.jsonl").read_text().replace("Not included", "Negative"))
    with pytest.raises(CheckFailed):
        bald_kit.load(edited)
    out = ["--out", tmp_path / "out"]
    for command, *rest in (["score", scores], ["export", *out], ["report", *out], ["detect", "--reference", "r", *out]):
        result = commands.bald_kit(command, edited, *rest)
        assert (result.status, result.out) == (1, "") and "fails verification" in result.err
    assert not (tmp_path / "out").exists()


def test_only_scoring_needs_numpy_and_nothing_here_needs_torch(release, tmp_path):
    write_scores(tmp_path / "scores.csv", made_up_scores(release))
    script = """if True:
        import sys, bald_kit.cli
        bald_kit.load(sys.argv[1])
        assert bald_kit.cli.main(["export", sys.argv[1], "--out", "view"]) == 0
        assert bald_kit.cli.main(["report", sys.argv[1]]) == 0
        assert "numpy" not in sys.modules
        assert bald_kit.cli.main(["report", sys.argv[1], "--scores", "scores.csv"]) == 0
        assert not {"torch", "sklearn", "jinja2", "pydantic"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", script, release], cwd=tmp_path, check=True)
