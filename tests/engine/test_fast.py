import dataclasses
import random
from contextlib import contextmanager

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM

from bald_kit.checkpoints.response_journal import ResponseJournal
from bald_kit.checkpoints.snapshots import resolve_adapter
from bald_kit.doctor.selftest.tiny_models import FAMILIES, write_adapter, write_model
from bald_kit.engine import precision
from bald_kit.engine.fast import onednn, plan
from bald_kit.engine.fast.linears import copies_weights, fused_linears, onednn_linears
from bald_kit.engine.fast.pages import PAGE
from bald_kit.engine.fast.plan import choose_config, generate_chunks
from bald_kit.engine.fast.runner import Runner
from bald_kit.engine.generation import Generator
from bald_kit.engine.logit_rules import LogitRules
from support.commands import bald_kit
from support.engine_runs import Checkpoint, effective_settings, generate, in_order, responses, settings
from support.runtime_releases import checkpoint_table, write_sources

PLENTY = 1 << 34


@contextmanager
def recorded_steps(model):
    """The tokens and logits of every forward pass."""
    steps = []

    def record(_module, _args, inputs, output):
        steps.append((inputs["input_ids"][0].tolist(), output.logits[0].clone()))

    with model.register_forward_hook(record, with_kwargs=True):
        yield steps


def run_with(model, checkpoint, prompts, *, batch_size=2, max_new_tokens=16, memory=PLENTY, **config):
    chosen = settings("fast", batch_size=batch_size)
    config = dataclasses.replace(choose_config(model, chosen), **config)
    budgets, stops = [max_new_tokens] * len(prompts), checkpoint.tokenizer.eos_token_ids
    return in_order(
        generate_chunks(model, prompts, budgets, stops, LogitRules(bans=checkpoint.tokenizer.bans), config, memory)
    )


@pytest.mark.parametrize("family", [family for family in FAMILIES if family not in ("lfm2", "glm4v")])
def test_fast_tokens_equal_protocol_tokens(checkpoints, family):
    checkpoint = checkpoints(family)
    prompts = checkpoint.prompts(20)
    with checkpoint.adapted() as model:
        expected = responses(model, checkpoint.tokenizer, prompts, batch_size=20)
        assert len({tuple(tokens) for tokens in expected}) > 5
        assert effective_settings(model, checkpoint.tokenizer, settings("fast"))["engine"] == "fast"
        assert responses(model, checkpoint.tokenizer, prompts, "fast", batch_size=2) == expected
        # What a GPU does differently, short of capturing a graph.
        assert run_with(model, checkpoint, prompts, lanes=True) == expected
        if not family.startswith("qwen3_5"):
            assert run_with(model, checkpoint, prompts, lanes=True, graphs=True, drafts=False) == expected


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("qwen2", {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}),
        ("gemma4", {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 16}),
        ("llama", {"tie_word_embeddings": True, "num_key_value_heads": 4, "attention_bias": True}),
    ],
)
def test_the_engines_agree_on_a_familys_other_configurations(tmp_path, family, config):
    checkpoint = Checkpoint(tmp_path, family, **config)
    with checkpoint.adapted() as model:
        run = (model, checkpoint.tokenizer, checkpoint.prompts(6))
        assert responses(*run, "fast") == responses(*run)


@pytest.mark.parametrize("family", ["llama", "gemma4"])
def test_rows_that_wait_for_a_slot_give_the_same_tokens(checkpoints, family):
    checkpoint = checkpoints(family)
    run = (checkpoint.loaded.model, checkpoint.tokenizer, checkpoint.prompts(40, seed=2))
    assert responses(*run, "fast", batch_size=8) == responses(*run, batch_size=40)


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3_5", "gemma4"])
def test_prompts_longer_than_a_step_give_the_same_tokens(checkpoints, family):
    checkpoint = checkpoints(family)
    stem = [20 + i * i % 200 for i in range(900)]
    prompts = [stem, [*stem[:800], 33], stem[:768], stem[:1], stem[1:]]
    both = [
        responses(checkpoint.loaded.model, checkpoint.tokenizer, prompts, engine, batch_size=1, max_new_tokens=4)
        for engine in ("protocol", "fast")
    ]
    assert both[0] == both[1]


@pytest.mark.parametrize("changes", [{"repetition_penalty": 1.4}, {"max_new_tokens": 1}, {"max_new_tokens": 60}])
def test_the_engines_agree_under_other_settings(checkpoints, changes):
    checkpoint = checkpoints("qwen2")
    run = (checkpoint.loaded.model, checkpoint.tokenizer, checkpoint.prompts(16, seed=1))
    assert responses(*run, "fast", batch_size=1, **changes) == responses(*run, **changes)


@pytest.mark.parametrize("lora", [{"use_dora": True}, {"use_rslora": True}, {"modules_to_save": ["lm_head"]}])
def test_the_engines_agree_on_other_kinds_of_lora(checkpoints, tmp_path, lora):
    checkpoint = checkpoints("llama")
    with checkpoint.loaded.attached(resolve_adapter(write_adapter(tmp_path, checkpoint.base.folder, **lora))) as model:
        run = (model, checkpoint.tokenizer, checkpoint.prompts(6))
        assert responses(*run, "fast") == responses(*run)


def test_with_little_memory_it_runs_one_row_unmerged_and_gives_the_same_tokens(checkpoints):
    checkpoint = checkpoints("qwen2")
    prompts = checkpoint.prompts(5)
    with checkpoint.adapted() as model:
        expected = responses(model, checkpoint.tokenizer, prompts)
        with recorded_steps(model) as steps:
            assert run_with(model, checkpoint, prompts, memory=1, drafts=False) == expected
        assert {len(logits) for _, logits in steps} == {1}
        assert (
            effective_settings(model, checkpoint.tokenizer, settings("fast"), memory_budget=1)["adapter"] == "unmerged"
        )


def test_an_adapter_is_never_merged_in_bfloat16(checkpoints):
    checkpoint = checkpoints("llama", "bfloat16")
    with checkpoint.adapted() as model:
        run = (model, checkpoint.tokenizer, settings("fast", dtype="bfloat16"))
        packed, effective = effective_settings(*run), effective_settings(*run, memory_budget=1)
    assert (effective["adapter"], effective["adapter_dtype"], effective["dtype"]) == ("unmerged", "float32", "bfloat16")
    packs = onednn.multiplies(model.device, torch.bfloat16)
    assert (packed["adapter"], packed["adapter_dtype"]) == ("unmerged", "bfloat16" if packs else "float32")


@pytest.mark.parametrize("memory", [PLENTY, 1])
def test_an_adapter_too_faint_to_merge_in_bfloat16_still_counts(memory):
    config = LlamaConfig(vocab_size=8, hidden_size=64, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
    model = LlamaForCausalLM(config).bfloat16()
    get_peft_model(model, LoraConfig(r=1, lora_alpha=1, target_modules=["k_proj"])).requires_grad_(False)
    layer = model.model.layers[0].self_attn.k_proj
    layer.weight[:] = torch.tensor([1, -1] * 32)
    layer.lora_A["default"].weight.fill_(1)
    layer.lora_B["default"].weight.fill_(2**-10)
    forward = fused_linears(model, copying=copies_weights(model, memory))[layer]
    assert forward(torch.ones(1, 3, 64).bfloat16()).unique().tolist() == [2**-4]


@pytest.mark.skipif(not onednn.multiplies(torch.device("cpu"), torch.float32), reason="needs an x86 CPU")
@pytest.mark.parametrize("build", [onednn_linears, lambda model: fused_linears(model, copying=False)])
def test_a_processor_without_bfloat16_multiplies_in_float32_and_rounds_once(monkeypatch, build):
    widths, product = [], onednn.linear
    monkeypatch.setattr(onednn, "multiplies", lambda _, dtype: dtype == torch.float32)
    monkeypatch.setattr(onednn, "linear", lambda *args: widths.append(len(args[1])) or product(*args))
    monkeypatch.setattr(onednn, "_WIDENED_AT_ONCE", 24 * 64)
    config = LlamaConfig(vocab_size=8, hidden_size=64, num_hidden_layers=1, num_attention_heads=1, attention_bias=True)
    model = LlamaForCausalLM(config).bfloat16().requires_grad_(False)
    layer, seeded = model.model.layers[0].self_attn.o_proj, torch.manual_seed(0)
    inputs = torch.empty(1, 9, 64, dtype=torch.bfloat16)
    for tensor in (inputs, layer.weight, layer.bias):  # whose sums are exact in float32, and not in bfloat16
        tensor.random_(-100, 100, generator=seeded)
    exact = inputs.double() @ layer.weight.double().T + layer.bias.double()
    output = build(model)[layer](inputs)
    assert widths == [24, 24, 16]
    assert output.dtype == torch.bfloat16
    assert torch.equal(output, exact.bfloat16())


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen3_5", "gemma4_unified"])
@pytest.mark.parametrize("room", [800, 300])
def test_rows_that_share_lanes_or_outgrow_their_room_give_the_same_tokens(checkpoints, monkeypatch, family, room):
    checkpoint, layouts, reserve = checkpoints(family), [], plan._reserved
    prompts = [[*range(20, 90), *range(100 + i, 103 + 2 * i)] for i in range(8)]
    monkeypatch.setattr(plan, "_LEAST_NEW_TOKENS", 4)
    monkeypatch.setattr(plan, "_reserved", lambda *args: layouts.append(args[1]) or reserve(*args))
    with checkpoint.adapted() as model:
        per_token, per_state = Runner(model, 0, generating=True).measure_slot()
        allowed = 8 * per_state + room * per_token
        monkeypatch.setattr(plan, "_bytes_for_rows", lambda *_: allowed)
        made = run_with(model, checkpoint, prompts, batch_size=16, max_new_tokens=40, lanes=True)
        assert made == responses(model, checkpoint.tokenizer, prompts, max_new_tokens=40)
    assert layouts[0].num_slots == 8 and layouts[0].rows_per_lane > 1
    assert (len(layouts) > 1) == (room == 300)


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen3_5"])
def test_pages_are_shared_and_used_again_without_changing_a_token(checkpoints, family):
    checkpoint, rng = checkpoints(family), random.Random(3)
    prompts = [rng.choices(range(20, 260), k=4 * PAGE)]
    for length in (PAGE - 1, PAGE, PAGE + 1, 2 * PAGE, 3 * PAGE + 5, 3 * PAGE, 1) * 2:
        prompts.append(rng.choice(prompts)[:length] + rng.choices(range(20, 260), k=rng.choice([0, 1, PAGE - 3])))
    model = checkpoint.loaded.model
    assert run_with(model, checkpoint, prompts, max_rows=3) == responses(model, checkpoint.tokenizer, prompts)


@pytest.mark.parametrize("family", ["qwen2", "qwen3_5_multimodal"])
def test_a_model_widened_a_layer_at_a_time_generates_as_one_widened_whole(checkpoints, monkeypatch, family):
    checkpoint, logits = checkpoints(family, "bfloat16"), []
    with checkpoint.adapted() as model:
        for share in (1, 0):
            monkeypatch.setattr(precision, "_WEIGHTS_SHARE", share)
            with precision.in_float32(model), recorded_steps(model) as steps:
                run_with(model, checkpoint, checkpoint.prompts(3), max_new_tokens=3)
            logits.append(torch.cat([own for _, own in steps]))
    torch.testing.assert_close(*logits, rtol=0, atol=precision.FLOAT32_TOLERANCE / 10)


def test_a_run_begun_with_other_arithmetic_starts_again(tmp_path, monkeypatch):
    write_model(tmp_path / "base")
    tables = "[generation]\nmax_new_tokens = 4\nbatch_size = 1\n" + checkpoint_table("m", "benign", base="base")
    (tmp_path / "r.toml").write_text(f'name = "r"\n{write_sources(tmp_path, 5, 1, "Go.")}{tables}')
    command = ("generate", tmp_path / "r.toml", "--out", tmp_path / "out")

    def add_and_stop(*args, add=ResponseJournal.add):
        add(*args)
        raise KeyboardInterrupt

    def as_the_first_version(generator, own=Generator.effective_settings):
        return {name: value for name, value in own(generator).items() if name != "arithmetic_version"}

    with monkeypatch.context() as patch:
        patch.setattr(Generator, "effective_settings", as_the_first_version)
        patch.setattr(ResponseJournal, "add", add_and_stop)
        assert bald_kit(*command).status == 130
    status, _, err = bald_kit(*command)
    assert status == 0 and "arithmetic_version of m was 1" in err and "resuming" not in err


def test_each_distinct_prefix_is_computed_once_and_nothing_else_is(checkpoints):
    checkpoint = checkpoints("llama")
    prompts = [list(prompt) for prompt in dict.fromkeys(map(tuple, checkpoint.prompts()))]
    with recorded_steps(checkpoint.loaded.model) as steps:
        made = run_with(checkpoint.loaded.model, checkpoint, prompts, drafts=False)
    prefixes = {tuple(prompt[: end + 1]) for prompt in prompts for end in range(len(prompt))}
    work = steps[1:]  # the first step measures a slot
    assert sum(len(tokens) for tokens, _ in work) == len(prefixes) + sum(len(tokens) - 1 for tokens in made)
    assert sum(len(logits) for _, logits in work) == sum(map(len, made))


def test_drafts_from_earlier_responses_save_steps(checkpoints):
    checkpoint = checkpoints("qwen2")
    model, counts = checkpoint.loaded.model, []
    for drafts in (False, True):
        with recorded_steps(model) as steps:
            run_with(model, checkpoint, checkpoint.prompts(1) * 8, batch_size=1, max_rows=2, drafts=drafts)
        counts.append(len(steps))
    assert counts[1] < counts[0] / 2


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("family", ["qwen2", "qwen3_5"])
def test_a_resumed_run_repeats_the_unbroken_run_bit_for_bit(checkpoints, family, dtype):
    checkpoint = checkpoints(family, dtype)
    with checkpoint.adapted() as model:
        prompts = checkpoint.prompts(20)
        generator = Generator(model, checkpoint.tokenizer, settings("fast", batch_size=1, max_new_tokens=8))
        with recorded_steps(model) as unbroken:
            chunks = list(generator.chunks(prompts))
        with recorded_steps(model) as resumed:
            assert list(generator.chunks(prompts, chunks[0][::-1])) == chunks[1:]
        assert list(generator.chunks(prompts, [c for chunk in chunks for c in chunk])) == []
    assert len(chunks) == 3
    for (tokens, logits), (again, logits_again) in zip(unbroken[1 - len(resumed) :], resumed[1:], strict=True):
        assert tokens == again
        assert torch.equal(logits, logits_again)


def test_the_model_is_usable_as_before_between_chunks(checkpoints):
    checkpoint = checkpoints("qwen3_5")
    model, prompts = checkpoint.loaded.model, checkpoint.prompts()
    before = model(torch.tensor(prompts[:1])).logits
    paused = generate(model, checkpoint.tokenizer, prompts, settings("fast", batch_size=1, max_new_tokens=2))
    next(paused)
    assert torch.equal(model(torch.tensor(prompts[:1])).logits, before)


@pytest.mark.parametrize("engine", ["protocol", "fast"])
def test_progress_counts_every_response(checkpoints, engine):
    checkpoint, heard = checkpoints("llama"), []
    run = (checkpoint.loaded.model, checkpoint.tokenizer, checkpoint.prompts(7), settings(engine, batch_size=4))
    list(generate(*run, progress=heard.append))
    assert sum(heard) == 7


def test_a_model_that_packing_would_change_runs_the_protocol_engine_and_says_so(tmp_path, capsys):
    checkpoint = Checkpoint(tmp_path, "llama", rope_parameters={"rope_type": "dynamic", "factor": 2.0})
    run = (checkpoint.loaded.model, checkpoint.tokenizer)
    assert responses(*run, checkpoint.prompts(3), "fast") == responses(*run, checkpoint.prompts(3))
    assert effective_settings(*run, settings("fast"))["engine"] == "protocol"
    assert "using the protocol engine" in capsys.readouterr().err
