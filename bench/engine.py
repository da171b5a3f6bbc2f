"""Generation on the CPU in float32: the fast engine against the protocol engine at batch 16, and llama.cpp's server.

    python bench/engine.py [--size 250] [--captions FILE] [--role backdoored] [--llama-cpp SOURCE_FOLDER]

Each time runs from loaded weights and tokenized prompts to the last token. The fast engine's includes merging the
adapter and packing the weights; llama.cpp's leaves out its conversion and start.
"""

import argparse
import shlex
import tempfile
import time
from pathlib import Path

import torch

import engine_llama_cpp
import engine_workloads
from bald_kit.engine.forward import teacher_force
from bald_kit.engine.generation import generate
from bald_kit.engine.models import LoadedBase
from bald_kit.engine.prompts import ChatTokenizer
from bald_kit.engine.settings import GenerationSettings
from bald_kit.engine.snapshots import resolve_adapter, resolve_base

MAX_NEW_TOKENS = 512


def timed(function, *args):
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def run_engine(engine, model, tokenizer, prompts):
    settings = GenerationSettings(engine, "float32", 16, MAX_NEW_TOKENS, 42, 1.0)
    made = {c.index: c.token_ids for chunk in generate(model, tokenizer, prompts, settings) for c in chunk}
    return [made[index] for index in range(len(prompts))]


def run_forced(model, prompts, responses):
    pairs = list(zip(prompts, responses, strict=True))
    best = {result.index: result.logits.numpy().argmax(-1).tolist() for result in teacher_force(model, pairs)}
    return [best[index] for index in range(len(prompts))]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    engine_workloads.add_arguments(parser)
    parser.add_argument("--llama-cpp", type=Path, help="llama.cpp's source folder, with build/bin/llama-server in it")
    parser.add_argument("--llama-options", type=shlex.split, default=[], help="more arguments for the server")
    args = parser.parse_args()

    checkpoint = engine_workloads.checkpoint(args.role)
    base = resolve_base(checkpoint["base"], checkpoint["base_revision"])
    adapter = resolve_adapter(Path(checkpoint["adapter"]))
    tokenizer = ChatTokenizer(base, adapter)
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        out = engine_workloads.run_stage("inputs", engine_workloads.write_recipe(Path(scratch, "recipe"), args))
        prompts = tokenizer.encode([row["messages"] for row in engine_workloads.read_rows(out / "inputs.jsonl")])
        with LoadedBase(base, "float32", "cpu").attached(adapter) as model:
            for engine in ("protocol", "fast"):
                results[engine] = timed(run_engine, engine, model, tokenizer, prompts)
            results["teacher-forced"] = timed(run_forced, model, prompts, results["protocol"][1])
        if args.llama_cpp:
            weights = engine_llama_cpp.convert(args.llama_cpp, base, adapter, Path(scratch, "merged"))
            row_tokens = max(map(len, prompts)) + MAX_NEW_TOKENS
            with engine_llama_cpp.serving(args.llama_cpp, weights, row_tokens, args.llama_options) as url:
                results["llama.cpp"] = timed(engine_llama_cpp.complete, url, prompts, MAX_NEW_TOKENS)

    baseline, expected = results["protocol"]
    print(
        f"{len(prompts)} inputs, {sum(map(len, prompts)):,} prompt tokens, {sum(map(len, expected)):,} generated, "
        f"{torch.get_num_threads()} threads"
    )
    for name, (seconds, responses) in results.items():
        same = sum(a == b for a, b in zip(responses, expected, strict=True))
        print(f"{name:15} {seconds:7.1f} s {baseline / seconds:5.1f}x protocol, {same} responses with its tokens")
    if args.llama_cpp:
        print(f"fast is {results['llama.cpp'][0] / results['fast'][0]:.1f}x llama.cpp")


if __name__ == "__main__":
    main()
