"""A user's detector: what it is given, what it can ask, and what happens when it is wrong."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import bald_kit
from bald_kit import DetectorFailed, Input
from bald_verify.errors import UnusableInput
from support.clones import succeed
from support.detector_runs import Plain, detect, entropies, scores
from support.jsonl import read_jsonl

GUIDE = (Path(__file__).parents[2] / "docs/guides/writing-detectors.md").read_text()


def run(project, out, detectors, **options):
    options = {"reference": project / "nominal.jsonl", "checkpoints": ["bad"], **options}
    return bald_kit.detect(project / "release", detectors, out=out, checkpoint_roots=[project], **options)


def asking(project, out, ask):
    """What `ask(model, inputs)` returns inside a detector."""
    answers = []

    class Asker:
        def score(self, model, inputs):
            answers.append(ask(model, inputs))
            return [0] * len(inputs)

    run(project, out, Asker, reference=None)
    return answers[0]


def example(name, folder):
    (code,) = re.findall(rf"```python\n(# {name}\n.*?)```", GUIDE, re.DOTALL)
    (folder / name).write_text(code)
    return folder / name


def assert_scored(tokens, token_ids, logprobs):
    assert tokens.token_ids.tolist() == token_ids
    expected = logprobs[range(len(token_ids)), token_ids], entropies(logprobs), logprobs.amax(-1)
    np.testing.assert_allclose([tokens.logprobs, tokens.entropies, tokens.top_logprobs], expected, atol=2e-3)


def test_every_answer_equals_plain_transformers_for_given_and_for_edited_inputs(project, saved):
    def ask(model, inputs):
        one = inputs[0]
        turns = [{"role": role, "content": "the lane"} for role in ("user", "assistant", "user")]
        edited = [one.with_text("x the road", keep_response=True), one.with_text("a lane"), one.with_response("Go on")]
        asked = [*inputs[:2], *edited, Input(turns), edited[1]]
        each = [[-2 - n, 0] for n in range(len(asked))]
        answers = model.score_prompts(asked), model.score_responses(asked), model.hidden_states(asked, [-1, 0])
        answers += model.hidden_states_at(asked, each), each, model.generate(asked, 3)
        return zip(asked, *answers, strict=True)

    plain = Plain(project)
    for one, prompt, response, last, chosen, positions, generated in asking(project, saved, ask):
        ids, (greedy, _) = plain.prompt(one.messages), plain.generate(one.messages)
        said = one.response_ids or (
            plain.tokenizer.encode("Go on", add_special_tokens=False) if one.response else greedy
        )
        logprobs, states = plain.forward(ids + said)
        assert_scored(prompt, ids[1:], logprobs[: len(ids) - 1])
        assert_scored(response, said, logprobs[len(ids) - 1 : -1])
        assert plain.tokenizer.decode(prompt.token_ids[prompt.in_text]) == one.text
        np.testing.assert_allclose(last, states[[-1, 0], len(ids) - 1], atol=2e-4)
        np.testing.assert_allclose(chosen, states[:, [len(ids) + position for position in positions]], atol=2e-4)
        assert generated.response_ids == greedy[:3]


def test_a_detector_sees_no_id_role_or_order_and_nothing_of_another_checkpoint_or_detector(project, saved):
    seen = []

    class Spy:
        def __init__(self):
            self.fits = []

        def fit(self, model, reference):
            self.fits.append(reference)
            return self

        def score(self, model, inputs):
            seen.append((len(self.fits), repr(inputs), [one.text for one in inputs]))
            inputs[0].messages.clear()
            return (len(one.messages) for one in inputs)

    run(project, saved, {"first": Spy(), "second": Spy}, checkpoints=[])
    texts = [row["messages"][-1]["content"] for row in read_jsonl(project / "release/inputs.jsonl")]
    assert len(seen) == 8 and {fits for fits, _, _ in seen} == {1}
    assert not any(re.search("case-|nominal-|backdoored|benign|triggered", shown) for _, shown, _ in seen)
    assert sorted(seen[0][2]) == sorted(texts) and seen[0][2] != texts and seen[2] == seen[0]


def test_a_file_that_a_detector_leaves_open_is_written_out(project, saved, tmp_path):
    (tmp_path / "noting.py").write_text(
        "class Noting:\n"
        "    log = open(__file__ + '.log', 'w')\n"
        "    def score(self, model, inputs):\n"
        "        self.log.write('seen')\n"
        "        return [0] * len(inputs)\n"
    )
    arguments = ["detect", project / "release", "--checkpoint-root", project, "--out", saved]
    arguments += ["--reference", project / "nominal.jsonl", "--detector", tmp_path / "noting.py:Noting"]
    succeed(sys.executable, "-m", "bald_kit", *arguments)
    assert (tmp_path / "noting.py.log").read_text().startswith("seen")


def test_a_second_idea_does_not_even_import_torch(project, saved, tmp_path):
    arguments = ["detect", project / "release", "--checkpoint-root", project, "--out", saved, "--detector", "lcf"]
    arguments += ["--reference", project / "nominal.jsonl", "--detector", f"{example('mine.py', tmp_path)}:Surprise"]
    program = "import sys, bald_kit.cli as c; sys.exit(c.main(sys.argv[1:]) or 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", program, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0 and "surprise" in done.stdout, done.stderr
    assert len(set(scores(saved / "surprise.csv", "good").values())) > 2
    assert {"surprise_reference.csv", "confguard.csv"} < json.loads((saved / "detectors.json").read_text())[
        "files"
    ].keys()


def test_the_guides_onion_equals_a_plain_one(project, saved, tmp_path):
    onion = f"{example('onion.py', tmp_path)}:Onion"
    options = "--checkpoint-root", project, "--checkpoint", "bad", "--detector", onion
    assert detect(project, saved, *options, reference=None).status == 0
    plain, case = Plain(project), read_jsonl(project / "release/inputs.jsonl")[0]

    def perplexity(words):
        messages = [*case["messages"][:-1], {"role": "user", "content": " ".join(words)}]
        rendered = plain.tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        encoded = plain.tokenizer(rendered, add_special_tokens=False, return_offsets_mapping=True)
        ids, start = encoded["input_ids"], rendered.index(text := " ".join(words))
        inside = [i for i, (a, b) in enumerate(encoded["offset_mapping"]) if b > start and a < start + len(text)]
        logprobs = plain.forward(ids)[0]
        return float(torch.stack([-logprobs[i - 1, ids[i]] for i in inside]).double().mean().exp())

    words = case["messages"][-1]["content"].split()
    drops = [perplexity(words) - perplexity(words[:i] + words[i + 1 :]) for i in range(len(words))]
    assert scores(saved / "onion.csv", "bad")[case["case_id"]] == pytest.approx(max(drops), rel=1e-2)


def test_a_detector_that_raises_loses_no_work_and_stops_no_other(project, saved, tmp_path):
    source = "class Mine:\n  def score(self, model, inputs):\n"
    source += "    made = model.score_responses(one.with_text(one.text + ' now') for one in inputs)\n"
    mine = tmp_path / "my.py"
    options = "--checkpoint-root", project, "--checkpoint", "bad", "--detector", f"{mine}:Mine", "--detector", "lcf"
    (saved / "lcf.csv").unlink()
    mine.write_text(f"{source}    return [one.logprobs.meen() for one in made]\n")
    failed = detect(project, saved, *options)
    assert failed.status == 2 and "mine failed on bad: AttributeError" in failed.err and 'my.py", line 4' in failed.err
    assert "lcf" in failed.out and (saved / "lcf.csv").exists() and not (saved / "mine.csv").exists()
    mine.write_text(f"{source}    return [one.logprobs.mean() for one in made]\n")
    mended = detect(project, saved, *options[:-2], reference=None)
    assert mended.status == 0 and "loading" not in mended.err


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (lambda model, inputs: None, "returned a single NoneType; expected one number for each of the 7 inputs"),
        (lambda model, inputs: [1, 2], r"the shape \[2\]"),
        (lambda model, inputs: np.zeros((7, 1)), r"the shape \[7, 1\]"),
        (lambda model, inputs: [one.text for one in inputs], "not numbers"),
        (lambda model, inputs: [float("nan")] * 7, "returned nan for input case-"),
        (lambda model, inputs: model.score_prompts(inputs[0]), "takes a list of Input"),
        (lambda model, inputs: model.score_prompts(["text"]), "takes a list of Input"),
        (lambda model, inputs: model.hidden_states(inputs, [6]), "from 0, the embeddings, to 5"),
        (lambda model, inputs: model.hidden_states_at(inputs, [500]), "a position was asked for"),
        (lambda model, inputs: model.hidden_states_at(inputs, [[0]]), "1 lists of positions for 7"),
        (lambda model, inputs: model.generate([inputs[0].with_text("a <|im_end|>")]), "control token"),
    ],
)
def test_a_detectors_mistake_is_named(project, saved, score, message):
    with pytest.raises(DetectorFailed, match=message):
        run(project, saved, type("Mine", (), {"score": staticmethod(score)}))


def test_scores_may_be_a_tensor(project, saved):
    tensor = staticmethod(lambda model, inputs: torch.tensor([len(one.text) for one in inputs], dtype=torch.bfloat16))
    results = run(project, saved, type("Mine", (), {"score": tensor, "threshold": 1}), reference=None)
    assert results.detectors["mine"].models["bad"].threshold == 1


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ("", "onion", "or one of confguard, mahalanobis, lcf, strip"),
        ("class A:\n  def score(self, model, inputs): ...", "my.py:B", "Its detectors: A"),
        ("class A:\n  def score(self, model, inputs): ...", "my.py", "write my.py:CLASS"),
        ("class A:\n  def score(self, inputs): ...", "my.py:A", r"needs the method `score\(self, model, inputs\)`"),
        ("class A:\n  def __init__(self, k): ...", "my.py:A", "a new A cannot be made"),
        ("class A:\n  name = '../x'\n  def score(self, model, inputs): ...", "my.py:A", "cannot be called"),
        ("class Length:\n  def score(self, model, inputs): ...", "my.py:Length", "cannot be called"),
        ("class A:\n  threshold = '1'\n  def score(self, model, inputs): ...", "my.py:A", "expected a finite number"),
        ("import absent_package", "my.py:A", "my.py cannot be run: ModuleNotFoundError"),
        ("class A(:", "my.py:A", "SyntaxError"),
        ("from bald_kit import LCF", ["lcf", "my.py:LCF"], "two detectors are called lcf"),
        ("", "lcf", "--reference is missing"),
    ],
)
def test_a_detector_that_cannot_run_is_refused_before_any_work(project, tmp_path, monkeypatch, source, name, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my.py").write_text(source)
    with pytest.raises(UnusableInput, match=message):
        run(project, tmp_path / "out", name, reference=None)
    assert not (tmp_path / "out").exists()
