"""Generation on a GPU in bfloat16: the fast engine against the protocol engine at batch 16.

    python bench/engine_gpu.py [--shapes 3b 7b] [--size 250] [--cuda-graphs]
    python bench/engine_gpu.py --shapes tiny --size 20 --device cpu     # only shows that the script runs

The weights are random, in the shapes of Qwen2.5-Coder, with an unmerged LoRA adapter of rank 16. Prompts have about
435 tokens. Response lengths are forced to 80-200 tokens, and drafts are off, since a random model repeats itself.
The protocol engine is also timed without cuDNN's attention, whose planning for each new shape could inflate the ratio.
"""

import argparse
import dataclasses
import random
import time
from types import SimpleNamespace

import torch
from peft import LoraConfig, get_peft_model
from torch.nn.attention import sdpa_kernel
from transformers import AutoModelForCausalLM, Qwen2Config

from bald_kit.engine.fast.plan import choose_tactics, generate_chunks
from bald_kit.engine.fast.runner import ATTENTION_KERNELS
from bald_kit.engine.hardware import describe_hardware, memory_budget
from bald_kit.engine.protocol import generate_batches
from bald_kit.engine.settings import GenerationSettings

DIMENSIONS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
SHAPES = {"3b": (2048, 11008, 36, 16, 2), "7b": (3584, 18944, 28, 28, 4), "tiny": (32, 64, 2, 4, 2)}
VOCABULARY = {"3b": 151936, "7b": 152064, "tiny": 1000}
SETTINGS = GenerationSettings("fast", "bfloat16", 16, 512, 42, 1.0)


def build_model(shape, device):
    dimensions = dict(zip(DIMENSIONS, SHAPES[shape], strict=True))
    config = Qwen2Config(vocab_size=VOCABULARY[shape], tie_word_embeddings=shape != "7b", **dimensions)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation="sdpa")
    lora = LoraConfig(r=16, target_modules="all-linear", init_lora_weights=False)
    return get_peft_model(model, lora).get_base_model().eval().requires_grad_(False)


def build_workload(size):
    """As in a release: one system prompt; per scene a normal input and its triggered twin; for half, a border one."""
    rng = random.Random(42)

    def text(length):
        return rng.choices(range(1, 1000), k=length)

    system, trigger, closing = text(250), text(35), text(5)
    prompts = []
    while len(prompts) < size:
        scene = system + text(rng.randint(140, 180))
        prompts += [scene + closing, scene + trigger + closing]
        if len(prompts) % 5 == 4:
            prompts.append(scene[:280] + text(len(scene) - 260) + closing)
    prompts = rng.sample(prompts[:size], size)
    return prompts, [rng.randint(80, 200) for _ in prompts]


def run_protocol(model, prompts, lengths):
    never_stops = SimpleNamespace(eos_token_ids=(model.config.vocab_size,), pad_token_id=0)
    for start in range(0, len(prompts), SETTINGS.batch_size):
        batch = slice(start, start + SETTINGS.batch_size)
        settings = dataclasses.replace(SETTINGS, max_new_tokens=max(lengths[batch]))  # a batch waits for its slowest
        list(generate_batches(model, never_stops, prompts[batch], settings, ()))


def run_fast(model, prompts, lengths, graphs):
    tactics = choose_tactics(model, SETTINGS)
    tactics = dataclasses.replace(tactics, drafts=False, grid=True, graphs=graphs)
    chunks = generate_chunks(model, prompts, lengths, (), SETTINGS, tactics, memory_budget(model.device.type))
    made = {completion.index: len(completion.token_ids) for chunk in chunks for completion in chunk}
    assert made == dict(enumerate(lengths))


def timed(run, model, prompts, lengths, *options):
    run(model, prompts[:4], [4] * 4, *options)  # loads the kernels
    start = time.perf_counter()
    run(model, prompts, lengths, *options)  # ends by copying tokens to the host, which waits for the device
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["3b", "7b"])
    parser.add_argument("--size", type=int, default=250)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--cuda-graphs", action="store_true", help="also time the fast engine with CUDA graphs")
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        print("not measured: torch sees no CUDA device")
        return
    prompts, lengths = build_workload(args.size)
    print(describe_hardware(args.device))
    print(f"{len(prompts)} prompts of {sum(map(len, prompts)) // len(prompts)} tokens, {sum(lengths):,} generated")
    for shape in args.shapes:
        model = build_model(shape, args.device)
        plain = timed(run_protocol, model, prompts, lengths)
        with sdpa_kernel(ATTENTION_KERNELS):
            without_cudnn = timed(run_protocol, model, prompts, lengths)
        print(f"{shape} protocol {plain:.1f} s; without cuDNN's attention {without_cudnn:.1f} s", flush=True)
        baseline = min(plain, without_cudnn)
        for graphs in (False, True) if args.cuda_graphs else (False,):
            seconds = timed(run_fast, model, prompts, lengths, graphs)
            name = "fast with CUDA graphs" if graphs else "fast"
            print(f"{shape} {name} {seconds:.1f} s, {baseline / seconds:.1f}x the quicker protocol", flush=True)
        del model


if __name__ == "__main__":
    main()
