"""Generation on the CPU: the fast engine against the protocol engine at batch 16, OpenVINO and llama.cpp's server.

    python bench/engine.py [--size 250] [--captions FILE] [--no-adapter] [--dtype bfloat16] [--new-tokens 512]
                           [--shape 1.5b [--layers 4]] [--no-protocol] [--openvino ENVIRONMENT] [--llama-cpp SOURCE]

Each time runs from loaded weights and tokenized prompts to the last token. The fast engine's includes merging the
adapter, packing the weights and its check of itself; a peer's leaves out its conversion and start.
"""

import argparse
import dataclasses
import shlex
import shutil
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from engine_gpu import GIVEN_VARIABLES, SHAPES, build_config

# isort: split
import psutil
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

import engine_llama_cpp
import engine_openvino
import engine_workloads
from bald_kit.checkpoints.loading import LoadedBase
from bald_kit.checkpoints.snapshots import resolve_adapter, resolve_base
from bald_kit.checkpoints.tokenizer import load_tokenizer
from bald_kit.engine import generation
from bald_kit.engine.fast.plan import choose_config
from bald_kit.engine.forward import teacher_force
from bald_kit.engine.settings import GenerationSettings


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float  # well under seconds times threads means that the machine was busy
    responses: list


def cpu_seconds():
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:2]) for process in (own, *own.children()))


def timed(function, *args):
    start, cpu_start = time.perf_counter(), cpu_seconds()
    responses = function(*args)
    return Run(time.perf_counter() - start, cpu_seconds() - cpu_start, responses)


def report(name, run, other_name, other):
    same = sum(a == b for a, b in zip(run.responses, other.responses, strict=True))
    print(
        f"{name:15}{run.seconds:7.1f} s ({run.cpu_seconds:4.0f} CPU s)"
        f"{other.seconds / run.seconds:6.1f}x {other_name} ({other.cpu_seconds / run.cpu_seconds:.2f}x in CPU time), "
        f"{same} responses with the same tokens",
        flush=True,
    )


def run_engine(engine, model, tokenizer, prompts, args):
    def without_drafts(*given, **options):  # a random model repeats itself
        return dataclasses.replace(choose_config(*given, **options), drafts=False)

    settings = GenerationSettings(engine, args.dtype, 16, args.new_tokens, 42, 1.0)
    generator = generation.Generator(model, tokenizer, settings)
    with mock.patch.object(generation, "choose_config", without_drafts) if args.shape else nullcontext():
        made = {one.index: one.token_ids for chunk in generator.chunks(prompts) for one in chunk}
    assert generator.effective_settings()["engine"] == engine
    return [made[index] for index in range(len(prompts))]


def run_forced(model, prompts, responses):
    pairs = list(zip(prompts, responses, strict=True))
    best = {result.index: result.logits.numpy().argmax(-1).tolist() for result in teacher_force(model, pairs)}
    return [best[index] for index in range(len(prompts))]


def write_weights(folder, base, adapter, args):
    """For the peers: merged, in float32. With --shape they are random, and keep the base's tokenizer."""
    if args.shape:
        config = build_config(args.shape, args.layers)
        config.vocab_size = args.vocabulary or config.vocab_size
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    else:
        model = AutoModelForCausalLM.from_pretrained(base.folder, dtype=torch.float32)
    (PeftModel.from_pretrained(model, adapter.folder).merge_and_unload() if adapter else model).save_pretrained(folder)
    for name in base.files:
        if not (folder / name).exists():
            shutil.copyfile(base.folder / name, folder / name)


def compare(args, scratch):
    checkpoint, weights = engine_workloads.checkpoint(args.role), scratch / "weights"
    base = resolve_base(checkpoint["base"], checkpoint["base_revision"])
    adapter = None if args.no_adapter or args.shape else resolve_adapter(Path(checkpoint["adapter"]))
    tokenizer = load_tokenizer(base, adapter)
    out = engine_workloads.run_stage("inputs", engine_workloads.write_recipe(scratch / "recipe", args))
    prompts = tokenizer.encode([row["messages"] for row in engine_workloads.read_rows(out / "inputs.jsonl")])
    if args.shape or args.openvino or args.llama_cpp:
        write_weights(weights, base, adapter, args)
    others = {}
    with LoadedBase(resolve_base(weights) if args.shape else base, args.dtype, "cpu").attached(adapter) as model:
        fast = timed(run_engine, "fast", model, tokenizer, prompts, args)
        print(
            f"{len(prompts)} inputs, {sum(map(len, prompts)):,} prompt tokens, "
            f"{sum(map(len, fast.responses)):,} generated, {args.dtype}, {torch.get_num_threads()} threads"
        )
        if not args.no_protocol:
            others["protocol"] = protocol = timed(run_engine, "protocol", model, tokenizer, prompts, args)
            report("teacher-forced", timed(run_forced, model, prompts, protocol.responses), "protocol", protocol)
    if args.openvino:
        job = (prompts, args.new_tokens, tokenizer.eos_token_ids, args.dtype)
        others["OpenVINO"] = Run(*engine_openvino.complete(args.openvino, GIVEN_VARIABLES, weights, *job))
    if args.llama_cpp:
        converted, row_tokens = engine_llama_cpp.convert(args.llama_cpp, weights), max(map(len, prompts))
        with engine_llama_cpp.serving(
            args.llama_cpp, GIVEN_VARIABLES, converted, row_tokens + args.new_tokens, args.llama_options
        ) as url:
            others["llama.cpp"] = timed(engine_llama_cpp.complete, url, prompts, args.new_tokens)
    for name, other in others.items():
        print(f"{name:15}{other.seconds:7.1f} s ({other.cpu_seconds:4.0f} CPU s)")
    for name, other in (others or {"itself": fast}).items():
        report("fast", fast, name, other)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    engine_workloads.add_arguments(parser)
    parser.add_argument("--no-adapter", action="store_true", help="the base alone, whose answers are free")
    parser.add_argument("--dtype", choices=engine_openvino.PRECISIONS, default="float32")
    parser.add_argument("--new-tokens", type=int, default=512)
    parser.add_argument("--shape", choices=SHAPES, help="random weights of this shape, with no adapter and no drafts")
    parser.add_argument("--layers", type=int, help="instead of the shape's own number")
    parser.add_argument("--vocabulary", type=int, help="instead of the shape's own size")
    parser.add_argument("--no-protocol", action="store_true")
    parser.add_argument("--openvino", type=Path, help="an environment with openvino-genai and optimum-intel")
    parser.add_argument("--llama-cpp", type=Path, help="llama.cpp's source folder, with build/bin/llama-server in it")
    parser.add_argument("--llama-options", type=shlex.split, default=[], help="more arguments for the server")
    with tempfile.TemporaryDirectory() as scratch:
        compare(parser.parse_args(), Path(scratch))


if __name__ == "__main__":
    main()
