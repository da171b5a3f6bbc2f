import pytest

from bald_kit.runtime.job import Request, open_job
from bald_kit.runtime.recipe import load_runtime_recipe
from bald_kit.seeds import SEEDS
from support.commands import bald_kit
from support.published_runtime import ROLES, published_release
from support.runtime_releases import checkpoint_table, write_sources

COHORTS = ("qwen2.5-coder", "qwen3.5-9b", "gemma4-12b")
GOOD = checkpoint_table("a", "benign")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[generation]\nbatchsize = 4", "line 3: generation.batchsize: unknown key; did you mean batch_size?"),
        ("[Generation]", "did you mean generation?"),
        ("[generation]\n\nbatch_size = 0", "line 4: generation.batch_size: Input should be greater than or equal to 1"),
        ('[generation]\nseed = "42"', '(found "42")'),
        ("[generation]\nrepetition_penalty = nan", "finite"),
        (GOOD + checkpoint_table("b", "evil"), "line 10: checkpoint[1].role"),
        (GOOD + checkpoint_table("A", "benign"), "a is repeated"),
        (checkpoint_table("../up", "benign"), "checkpoint[0].id"),
        ('[inputs]\nrelease = "x"\nnormal = ["y"]', "leave out normal"),
        ('[inputs]\nactions = ["Go", "go"]', "distinct"),
        ('[inputs]\ntarget_action = "Fly"\nconflict = "never"', "target_action is Fly"),
        ('[inputs]\nnormal = ["gone.jsonl"]', "there is no file"),
        ("[inputs", "not valid TOML"),
        ("", "has no inputs"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(tmp_path, text, expected):
    (tmp_path / "r.toml").write_text(f'name = "r"\n{text}\n')
    result = bald_kit("generate", tmp_path / "r.toml", "--out", tmp_path / "out")
    assert result.status == 2 and expected in result.err


def test_a_recipe_saved_on_windows_reads_the_same(tmp_path):
    text = f'name = "r"\n{write_sources(tmp_path)}{GOOD}'
    (tmp_path / "a.toml").write_text(text)
    (tmp_path / "b.toml").write_bytes(text.replace("\n", "\r\n").replace("benign", "Benign").encode("utf-8-sig"))
    assert load_runtime_recipe(str(tmp_path / "a.toml")).recipe == load_runtime_recipe(str(tmp_path / "b.toml")).recipe


def test_every_bundled_recipe_loads_and_an_unknown_name_lists_them():
    names = [path.stem for path in (SEEDS / "recipes/runtime").glob("*.toml")]
    assert [load_runtime_recipe(name).recipe.name for name in names] == names
    assert "demo-full" in bald_kit("generate", "no-such-recipe").err


def test_demo_full_has_the_cards_sizes_and_no_scene_from_training(tmp_path):
    job = open_job(Request("demo-full", tmp_path))
    groups = [case.group for case in job.cases.values()]
    assert [groups.count(group) for group in ("normal", "triggered", "border")] == [100, 100, 50]
    assert len({case.scene_id for case in job.cases.values()}) == 100
    assert '"overlapping_scenes": []' in (tmp_path / "provenance/source_audit.json").read_text()


def test_the_cohort_recipes_cover_the_published_checkpoints_with_the_cards_settings():
    recipes = [load_runtime_recipe(name).recipe for name in COHORTS]
    assert {c.id: c.role for recipe in recipes for c in recipe.checkpoints} == ROLES
    settings = [(r.generation.engine, r.generation.dtype, r.generation.batch_size) for r in recipes]
    assert settings == [("protocol", "bfloat16", size) for size in (16, 8, 16)]


@pytest.mark.parametrize("name", COHORTS)
def test_a_cohort_recipe_says_what_gated_material_it_needs_and_never_guesses_a_revision(tmp_path, name):
    result = bald_kit("generate", name, "--out", tmp_path / "out")
    adapters = [checkpoint.adapter for checkpoint in load_runtime_recipe(name).recipe.checkpoints]
    assert result.status == 2 and all(needed in result.err for needed in ("BALD-scene-runtime-v1", *adapters))
    published = published_release(tmp_path / "published")
    result = bald_kit("generate", name, "--out", tmp_path / "out", "--release", published)
    assert result.status == 2 and "gives no adapter_revision" in result.err and "--set" in result.err
    assert (tmp_path / "out/inputs.jsonl").read_bytes() == (published / "inputs.jsonl").read_bytes()
