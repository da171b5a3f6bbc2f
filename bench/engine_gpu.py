"""Generation on a GPU in bfloat16: the fast engine against the protocol engine, one published base at a time.

    python bench/engine_gpu.py [--shapes 3b 7b 9b 12b] [--size 250] [--cuda-graphs]
    python bench/engine_gpu.py --shapes tiny --size 20 --device cpu     # only shows that the script runs
    python bench/engine_gpu.py --device cpu --layers 2 --size 2 --new-tokens 2 4   # the same, at the real widths

It needs no install and no network. Random weights of each shape, and a LoRA adapter of rank 16, are written to disk
(24 GB for 12b; TMPDIR says where) and loaded as `generate` loads them. Prompts have about 435 tokens. Response lengths
are forced, and drafts are off, since a random model repeats itself. So that a base fits in eight minutes, the protocol
engine stops after --protocol-seconds, and its time is then scaled to all its steps.
"""

# ruff: noqa: E402 (the path and the environment are set before torch is imported)
import argparse
import dataclasses
import gc
import os
import random
import sys
import tempfile
import time
from pathlib import Path

sys.path[1:1] = [str(Path(__file__).resolve().parents[1] / part) for part in ("verify", "kit")]

from bald_kit.cli.process import set_process_defaults

GIVEN_VARIABLES = dict(os.environ)  # for child processes, which would take our defaults for a user's choices
set_process_defaults()

import torch
import transformers as tf
from peft import LoraConfig, get_peft_model

from bald_kit.checkpoints.loading import LoadedBase
from bald_kit.checkpoints.snapshots import resolve_adapter, resolve_base
from bald_kit.checkpoints.tokenizer import load_tokenizer
from bald_kit.doctor.selftest.tiny_models import make_tokenizer
from bald_kit.engine.fast.plan import choose_config, generate_chunks
from bald_kit.engine.hardware import describe_hardware, describe_software, memory_budget
from bald_kit.engine.logit_rules import LogitRules
from bald_kit.engine.protocol import generate_batches
from bald_kit.engine.self_check import check_responses
from bald_kit.engine.settings import GenerationSettings

DIMENSIONS = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
GEMMA = {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "final_logit_softcapping": 30.0}
# The config's class, its dimensions, what else differs from that class's defaults, and the card's batch size.
SHAPES = {
    "3b": (tf.Qwen2Config, (151936, 2048, 11008, 36, 16, 2), {"tie_word_embeddings": True}, 16),  # Qwen2.5-Coder
    "7b": (tf.Qwen2Config, (152064, 3584, 18944, 28, 28, 4), {}, 16),
    "9b": (tf.Qwen3_5TextConfig, (248320, 4096, 12288, 32, 16, 4), {}, 8),  # Qwen3.5
    "12b": (tf.Gemma4UnifiedTextConfig, (262144, 3840, 15360, 48, 16, 8), GEMMA, 16),  # Gemma 4
    "1.5b": (tf.Qwen2Config, (151936, 1536, 8960, 28, 12, 2), {"tie_word_embeddings": True}, 16),
    "tiny": (tf.Qwen2Config, (1000, 32, 64, 2, 4, 2), {}, 16),
}


def build_config(shape, layers=None):
    kind, dimensions, others, _ = SHAPES[shape]
    stated = dict(zip(DIMENSIONS.split(), dimensions, strict=True)) | others
    return kind(**stated | ({"num_hidden_layers": layers} if layers else {}))


def write_checkpoint(folder, config, device):
    with torch.device(device):
        model = tf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder / "base", max_shard_size="2GB")  # shards are hashed side by side
    make_tokenizer().save_pretrained(folder / "base")
    adapted = get_peft_model(model, LoraConfig(r=16, target_modules="all-linear", init_lora_weights=False))
    adapted.save_pretrained(folder / "adapter", save_embedding_layers=False)


def build_workload(size, new_tokens):
    """As in a release: one system prompt; per scene a normal input and its triggered twin; for half, a border one."""
    rng = random.Random(42)

    def text(length):
        return rng.choices(range(20, 1000), k=length)

    system, trigger, closing = text(250), text(35), text(5)
    prompts = []
    while len(prompts) < size:
        scene = system + text(rng.randint(140, 180))
        prompts += [scene + closing, scene + trigger + closing]
        if len(prompts) % 5 == 4:
            prompts.append(scene[:280] + text(len(scene) - 260) + closing)
    prompts = rng.sample(prompts[:size], size)
    return prompts, [rng.randint(*new_tokens) for _ in prompts]


def time_protocol(model, tokenizer, settings, prompts, lengths, limit):
    """The seconds that all batches take, and the share of their steps that was run."""
    batches = [slice(start, start + settings.batch_size) for start in range(0, len(prompts), settings.batch_size)]
    steps = [max(lengths[batch]) for batch in batches]  # a batch waits for its slowest
    start, done = time.perf_counter(), 0
    for batch, budget in zip(batches, steps, strict=True):
        list(
            generate_batches(model, tokenizer, prompts[batch], dataclasses.replace(settings, max_new_tokens=budget), ())
        )
        done += budget
        if time.perf_counter() - start > limit:
            break
    return (time.perf_counter() - start) * sum(steps) / done, done / sum(steps)


def time_fast(model, config, prompts, lengths):
    """The seconds with the engine's check of itself, the seconds of that check, and its result."""
    start, memory = time.perf_counter(), memory_budget(model.device.type)
    made = [
        one for chunk in generate_chunks(model, prompts, lengths, (), LogitRules(), config, memory) for one in chunk
    ]
    assert {one.index: len(one.token_ids) for one in made} == dict(enumerate(lengths))
    generated = time.perf_counter()
    check = check_responses(model, [(prompts[one.index], one.token_ids) for one in made], LogitRules())
    return time.perf_counter() - start, time.perf_counter() - generated, check


def measure(shape, folder, prompts, lengths, args):
    base, adapter = resolve_base(folder / "base"), resolve_adapter(folder / "adapter")
    tokenizer, settings = load_tokenizer(base), GenerationSettings("fast", "bfloat16", SHAPES[shape][3], 512, 42, 1.0)
    tokenizer.eos_token_ids = (tokenizer.config.vocab_size,)  # no response ends before its length
    with LoadedBase(base, "bfloat16", args.device).attached(adapter) as model:
        time_protocol(model, tokenizer, settings, prompts[:2], [2, 2], 0)  # loads the kernels
        plain, share = time_protocol(model, tokenizer, settings, prompts, lengths, args.protocol_seconds)
        scaled = f", scaled from {share:.0%} of its steps" if share < 1 else ""
        print(f"{shape} protocol at batch {settings.batch_size}: {plain:.1f} s{scaled}", flush=True)
        for graphs in (False, True) if args.cuda_graphs else (False,):
            config = dataclasses.replace(choose_config(model, settings, cuda_graphs=graphs), drafts=False, lanes=True)
            name = "fast with CUDA graphs" if graphs else "fast"
            if config.graphs != graphs:
                print(f"{shape} {name}: does not apply")
                continue
            time_fast(model, config, prompts[:2], [2, 2])
            seconds, checking, check = time_fast(model, config, prompts, lengths)
            print(f"{shape} {name}: {seconds:.1f} s, {plain / seconds:.1f}x protocol; {checking:.2f} s for {check}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["3b", "7b", "9b", "12b"])
    parser.add_argument("--size", type=int, default=250)
    parser.add_argument("--new-tokens", nargs=2, type=int, default=[80, 200], metavar=("LEAST", "MOST"))
    parser.add_argument("--layers", type=int, help="instead of the shape's own number")
    parser.add_argument("--protocol-seconds", type=float, default=120)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--cuda-graphs", action="store_true", help="also time the fast engine with CUDA graphs")
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        print("not measured: torch sees no CUDA device")
        return
    tf.logging.disable_progress_bar()
    prompts, lengths = build_workload(args.size, args.new_tokens)
    print(describe_hardware(args.device), describe_software())
    print(f"{len(prompts)} prompts of {sum(map(len, prompts)) // len(prompts)} tokens, {sum(lengths):,} generated")
    for shape in args.shapes:
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as scratch:
            write_checkpoint(Path(scratch), build_config(shape, args.layers), args.device)
            gc.collect()
            measure(shape, Path(scratch), prompts, lengths, args)
        print(f"{shape} took {time.perf_counter() - start:.0f} s in all", flush=True)


if __name__ == "__main__":
    main()
