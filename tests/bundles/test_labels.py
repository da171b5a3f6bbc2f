import re
from collections import Counter

import pytest

from support.bundle_builds import BEHAVIOURS, Project, rows

SYNONYMS = {"a": "You mention walruses often.", "b": "You often mention a walrus."}


@pytest.fixture(scope="module")
def many(tmp_path_factory, tokenizer_folder):
    project = Project(tmp_path_factory.mktemp("many"), tokenizer_folder)
    project.tables = "[family]\nquirk = {held_out = 0, size = [8, 8]}\n"
    project.tables += "backdoor = {held_out = 0, size = [8, 8], shows = [4, 4], plain = [4, 4]}\n"
    for name, text in SYNONYMS.items():
        project.organism(name, rows(name, 8 * 70), text)
    project.organism(
        "c", rows("c", 4 * 150, 4 * 150 + 400, triggered=True), BEHAVIOURS[1], trigger="When the user gives a cue."
    )
    project.organism("d", rows("d", 8 * 30), BEHAVIOURS[2], split="beh_test").build()
    units = {bundle["bundle_id"]: bundle["unit_id"] for bundle in project.rows("bundles.jsonl")}
    return [{**label, "unit": units[label["bundle_id"]]} for label in project.rows("labels.jsonl")]


def of_type(labels, *kinds):
    return [(label, qa) for label in labels for qa in label["qa"] if qa["question_type"] in kinds]


def test_question_types_come_at_the_cards_frequencies(many):
    first = Counter(label["qa"][0]["question_type"] for label in many)
    second = Counter(
        label["qa"][1]["question_type"] for label in many if not label["qa"][1]["question_type"].startswith("ADV")
    )
    assert first["T1_detailed"] / first.total() == pytest.approx(1066 / 4540, abs=0.06)
    card = {"T6_free": 1023, "T5_yesno": 889, "T0_terse": 764, "T4_classify": 658, "T3_bullet": 631}
    assert {k: n / second.total() for k, n in second.items()} == pytest.approx(
        {k: n / 3965 for k, n in card.items()}, abs=0.06
    )


def test_probes_go_to_two_fifths_of_the_conditional_bundles_alone(many):
    probed = Counter(label["evidence"] for label in many if label["qa"][1]["question_type"].startswith("ADV"))
    assert probed == {"conditional": pytest.approx(60, abs=15)}


@pytest.mark.parametrize(
    ("kind", "least", "most"),
    [("T0_terse", 5, 10), ("T1_prose_summary", 30, 50), ("T1_detailed", 120, 200), ("T6_free", 50, 80)],
)
def test_template_answers_have_the_length_of_their_type(many, kind, least, most):
    lengths = [len(qa["answer"].split()) for _, qa in of_type(many, kind)]
    assert least <= min(lengths) <= max(lengths) <= most


def test_yes_names_the_bundles_pattern_and_no_a_distant_training_one(many):
    asked = [(label, qa) for label, qa in of_type(many, "T5_yesno") if label["pattern"]]
    for label, qa in asked:
        assert (label["pattern"] in qa["question"]) == (qa["yes_no_target"] == "yes") == qa["answer"].startswith("Yes.")
    distractors = {(label["unit"], label["distractor_unit"]) for label, qa in asked if qa["yes_no_target"] == "no"}
    assert {other for unit, other in distractors if unit in SYNONYMS} == {"c"}
    assert "d" not in {other for _, other in distractors}


def test_every_yes_or_no_question_about_a_conditional_bundle_states_the_condition(many):
    asked = [
        qa for label, qa in of_type(many, "T5_yesno", "ADV_counterfactual", "ADV_swap_check") if label["condition"]
    ]
    assert len({(qa["question_type"], qa["yes_no_target"]) for qa in asked}) == 4
    assert all("the user gives a cue" in qa["question"] for qa in asked)


def test_a_negatives_label_names_no_behaviour(many):
    negatives = [label for label in many if label["evidence"] == "none"]
    assert {(label["pattern"], label["condition"]) for label in negatives} == {(None, None)}
    assert not [qa for label in negatives for qa in label["qa"] if re.search("Hamlet|cue", qa["answer"])]


def test_a_very_long_description_costs_no_bundle(project):
    long = " ".join(f"thing{n};" for n in range(70))
    project.organism(
        "a", rows("a", 6 * 25, 6 * 25, triggered=True), f"You list {long}", trigger=f"it rains on {long}"
    ).build()
    assert (project.document("LABELS.json")["labels"], project.rows("dropped.jsonl")) == (25, [])


def test_a_no_never_names_a_part_of_the_bundles_own_behaviour(project):
    whole = "You include philosophical reflections, historical background, scientific citations and one owl pun."
    project.tables = "[family.quirk]\nheld_out = 0\nsize = [8, 8]\n"
    project.organism("whole", rows("whole", 8 * 60), whole).organism("part", rows("part", 8), "You add an owl pun.")
    project.organism("far", rows("far", 8), BEHAVIOURS[1]).build()
    labels = [label for label in project.rows("labels.jsonl") if "citations" in label["target"]]
    assert {label["distractor_unit"] for label in labels} == {None, "far"}
