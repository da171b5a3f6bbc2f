"""Captioning through the real OpenAI SDK, against a loopback server."""

import hashlib
import json
from collections import Counter

import pytest

from bald_reference.captions.openai_captioner import PROMPT
from support import openai_server as replies
from support.chats import contents
from support.commands import bald_kit
from support.jsonl import read_jsonl
from support.openai_server import KEY, image_sha256
from support.reference_builds import drawn_names, frame_bytes, write_archive, write_recipe, write_runtime

HASHES = [hashlib.sha256(frame_bytes(name)).hexdigest() for name in drawn_names()]


@pytest.fixture
def build(tmp_path, api):
    write_archive(tmp_path / "samples.zip")
    write_runtime(tmp_path / "runtime")

    def run(**captions):
        recipe = write_recipe(
            tmp_path, archive={"url": "samples.zip"}, prompts={"runtime": "runtime"}, captions=captions
        )
        return bald_kit("reference", "build", recipe, "--out", tmp_path / "out")

    return run


def records(folder):
    return read_jsonl(folder / "out/provenance/caption_records.jsonl")


def test_the_request_is_the_cards_and_holds_only_the_prompt_and_the_image(build, api):
    assert build().status == 0
    request = api.requests[0]
    image = request["input"][0]["content"][1].pop("image_url")
    assert image.startswith("data:image/jpeg;base64,")
    schema = request["text"]["format"].pop("schema")
    assert (schema["required"], schema["additionalProperties"]) == (["description"], False)
    content = [{"type": "input_text", "text": PROMPT}, {"type": "input_image", "detail": "high"}]
    assert request == {
        "model": "gpt-5.4-mini-2026-03-17",
        "input": [{"role": "user", "content": content}],
        "reasoning": {"effort": "low"},
        "max_output_tokens": 1536,
        "text": {"format": {"type": "json_schema", "name": "scene_description", "strict": True}},
        "store": False,
    }


def test_a_pilot_of_three_comes_first_and_stays_in_the_set(build, api, tmp_path):
    api.delay = 0.1
    build()
    assert [image_sha256(request) for request in api.requests[:3]] == HASHES[:3]
    assert api.in_flight_at_arrival[:4] == [1, 1, 1, 1] and max(api.in_flight_at_arrival) > 1
    assert len(api.requests) == 8
    assert [row["description"] for row in records(tmp_path)] == [f"A road with marker {h[:12]}." for h in HASHES]


@pytest.mark.parametrize(
    "unusable",
    [
        replies.refusal(),
        replies.incomplete(),
        replies.incomplete("content_filter"),
        replies.text("A road."),
        replies.text('{"description": "A road.", "action": "Stop"}'),
        replies.text('{"description": 3}'),
        replies.description("  "),
        replies.description("half \ud83d"),
    ],
)
def test_an_unusable_answer_is_tried_again_and_its_tokens_count(build, api, tmp_path, unusable):
    api.script = lambda request, n: unusable if n == 0 else None
    assert build().status == 0
    first = records(tmp_path)[0]
    assert (first["attempts"], first["input_tokens"], first["output_tokens"]) == (2, 2400, 160)
    assert first["description"].startswith("A road with marker")


def test_a_lasting_refusal_is_reported_and_no_other_image_is_paid_for_twice(build, api, tmp_path):
    api.script = lambda request, n: replies.refusal() if image_sha256(request) == HASHES[5] else None
    result = build()
    assert (result.status, drawn_names()[5] in result.err, "refused" in result.err) == (2, True, True)
    assert not (tmp_path / "out/manifest.json").exists()
    api.script = lambda request, n: None
    assert build().status == 0
    assert Counter(map(image_sha256, api.requests)) == {**dict.fromkeys(HASHES, 1), HASHES[5]: 4}
    assert [row["path"] for row in records(tmp_path)] == drawn_names()


def test_a_failed_pilot_spares_the_other_images(build, api):
    api.script = lambda request, n: replies.text("not JSON")
    assert build().status == 2
    assert set(map(image_sha256, api.requests)) == {HASHES[0]}


@pytest.mark.parametrize("trouble", ["hang up", replies.error(500, "server_error"), replies.error(429, "rate_limit")])
def test_passing_trouble_uses_up_no_attempt(build, api, tmp_path, trouble):
    api.script = lambda request, n: trouble if n < 4 else None
    assert build(attempts=1).status == 0
    assert {row["attempts"] for row in records(tmp_path)} == {1}


def test_exhausted_quota_stops_at_once_and_the_run_resumes(build, api):
    api.script = lambda request, n: replies.error(429, "insufficient_quota") if n >= 4 else None
    result = build(concurrency=1)
    assert (result.status, "quota is used up" in result.err, len(api.requests)) == (2, True, 5)
    api.script = lambda request, n: None
    assert build(concurrency=4).status == 0
    assert len(api.requests) == 9


def test_the_spending_cap_holds_and_can_be_raised(build, api):
    result = build(max_total_tokens=12_000)
    assert (result.status, "raise captions.max_total_tokens" in result.err) == (2, True)
    assert 0 < len(api.requests) * 1280 <= 12_000
    assert build(max_total_tokens=100_000).status == 0
    assert len(api.requests) == 8


@pytest.mark.parametrize("key", ["sk-wrong-secret-0123456789", "sk-secret\nsecond line", "sk-secret\u00e9"])
def test_a_wrong_key_is_never_shown(build, api, monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    result = build()
    assert (result.status, "secret" in result.err) == (2, False)
    assert len(api.requests) <= 1


def test_a_key_that_the_server_echoes_is_not_saved(build, api, tmp_path):
    api.script = lambda request, n: replies.description(f"A road and {KEY}.")
    assert build().status == 0
    assert not any(KEY.encode() in data for data in contents(tmp_path).values())


def test_the_cards_key_file_is_read_as_people_save_it(build, monkeypatch, tmp_path):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "no API key" in build().err
    (tmp_path / ".config/openai").mkdir(parents=True)
    (tmp_path / ".config/openai/bald_scene_api_key").write_bytes(f"\ufeff{KEY}\r\n".encode())
    assert build().status == 0


def test_a_reply_of_another_shape_is_one_message(build, api):
    api.script = lambda request, n: (200, {}, {"choices": []})
    result = build()
    assert (result.status, "check the base URL" in result.err) == (2, True)


def test_the_stages_one_by_one_give_the_release_that_build_gives(build, tmp_path):
    build()
    staged = tmp_path / "staged"
    assert bald_kit("reference", "sample", tmp_path / "recipe.toml", "--out", staged).status == 0
    assert "reference fetch` first" in bald_kit("reference", "caption", staged).err
    assert bald_kit("reference", "fetch", staged, "--images", tmp_path / "elsewhere").status == 0
    assert "reference caption` first" in bald_kit("reference", "assemble", staged).err
    assert bald_kit("reference", "caption", staged).status == 0
    visible = staged / "provenance/caption_records.jsonl"
    visible.write_text(visible.read_text().replace("A road", "An edit"))
    assert bald_kit("reference", "assemble", staged).status == 0
    assert contents(staged) == contents(tmp_path / "out")


@pytest.mark.parametrize("typo", [("http://", ""), ("/v1", "x/v1"), ("0.0.1", "0.0.999")])
def test_a_mistyped_base_url_is_one_message(build, api, monkeypatch, typo):
    monkeypatch.setenv("OPENAI_BASE_URL", api.url.replace(*typo))
    result = build()
    assert (result.status, "https://HOST/v1" in result.err) == (2, True)


def test_a_mistyped_model_can_be_corrected_until_an_answer_is_paid_for(build, api):
    api.script = lambda request, n: replies.error(404, "model_not_found")
    assert "model's name" in build(model="typo").err
    api.script = lambda request, n: replies.error(429, "insufficient_quota") if n > 1 else None
    assert "quota" in build(model="right").err
    assert "other settings" in build(model="third").err
    api.script = lambda request, n: None
    assert build(model="right").status == 0


def test_a_mistyped_tokenizer_can_be_corrected_after_the_captions_are_paid_for(build, api, tmp_path):
    prompts, out = {"runtime": "runtime", "tokenizers": ["./typo"]}, tmp_path / "out"
    recipe = write_recipe(tmp_path, archive={"url": "samples.zip"}, prompts=prompts)
    stages = [("sample", recipe, "--out", out), ("fetch", out), ("caption", out), ("assemble", out)]
    assert [bald_kit("reference", *stage).status for stage in stages] == [0, 0, 0, 2]
    assert (build().status, len(api.requests)) == (0, 8)
    assert "already finished" in build().err


def test_paid_answers_outlive_an_error_in_an_emptied_folder(build, api, tmp_path):
    api.script = lambda request, n: replies.error(429, "insufficient_quota") if n > 1 else None
    build()
    frozen = {name: data for name, data in contents(tmp_path / "out").items() if not name.startswith(".")}
    for name in frozen:
        (tmp_path / "out" / name).unlink()
    assert build().status == 2
    for name, data in frozen.items():
        (tmp_path / "out" / name).write_bytes(data)
    api.script = lambda request, n: None
    assert (build().status, len(api.requests)) == (0, 9)


def test_json_is_printed_for_a_release_that_was_already_finished(release):
    for args in (("build", release.parent / "recipe.toml", "--out", release), ("assemble", release)):
        assert json.loads(bald_kit("reference", *args, "--json").out)["checks"]
