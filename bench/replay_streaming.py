"""Teacher forcing one layer at a time, beside the whole model in memory and accelerate's disk offload.

    python bench/replay_streaming.py --shapes 12b --ways streamed --size 1 --new-tokens 512 512    # memory
    python bench/replay_streaming.py --layers 4 --scale-vocabulary --size 12                       # speed

Random bfloat16 weights of each shape, and LoRA adapters of rank 16, are written to disk (24 GB for 12b; TMPDIR says
where). Each way then runs in a process of its own, in float32 on the CPU. Times leave out imports, hashing, and loading
the whole model. accelerate runs padded batches, and is spared the adapter, so its gaps are not compared.
"""

import argparse
import json
import math
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from engine_gpu import GIVEN_VARIABLES, SHAPES, build_config, build_workload

# isort: split
import psutil
import torch
import transformers as tf
from peft import LoraConfig
from safetensors.torch import save_file

from bald_kit.checkpoints.checkpoint import Checkpoint
from bald_kit.checkpoints.loading import Loader
from bald_kit.checkpoints.snapshots import resolve_adapter, resolve_base
from bald_kit.cli.arguments import byte_count
from bald_kit.engine import memory
from bald_kit.engine.forward import streamed_pass, teacher_force
from bald_kit.engine.streaming.together import run_together

WAYS = ("whole", "streamed", "accelerate")
RANK = 16


def write_weights(folder, config, n_adapters):
    """One random block is reused, at an offset of each tensor's own."""
    with torch.device("meta"):
        model = tf.AutoModelForCausalLM.from_config(config)
    shapes = {name: own.shape for name, own in model.state_dict().items() if name not in model.all_tied_weights_keys}
    header, size = {}, 0
    for name, shape in shapes.items():
        header[name] = {"dtype": "BF16", "shape": list(shape), "data_offsets": [size, size := size + 2 * shape.numel()]}
    config.save_pretrained(folder / "base")
    block = (0.02 * torch.randn(10_000_019, generator=torch.manual_seed(0))).bfloat16()
    with (folder / "base" / "model.safetensors").open("wb") as stream:
        text = json.dumps(header).encode()
        stream.write(len(text).to_bytes(8, "little") + text)
        for number, shape in enumerate(shapes.values()):
            values = block.roll(7919 * number) if len(shape) > 1 else 1 + block[: shape.numel()]
            for start in range(0, shape.numel(), len(values)):
                stream.write(values[: shape.numel() - start].view(torch.uint8).numpy())
    linears = {name: own for name, own in model.named_modules() if type(own) is torch.nn.Linear and ".layers." in name}
    for number in range(n_adapters):
        tensors = {}
        for name, linear in linears.items():
            tensors[f"base_model.model.{name}.lora_A.weight"] = 0.02 * torch.randn(RANK, linear.in_features)
            tensors[f"base_model.model.{name}.lora_B.weight"] = 0.02 * torch.randn(linear.out_features, RANK)
        LoraConfig(r=RANK, target_modules=list(linears)).save_pretrained(folder / f"adapter-{number}")
        save_file(tensors, folder / f"adapter-{number}" / "adapter_model.safetensors")
    return size


def gaps_of(logits, response):
    return (logits.amax(1) - logits[range(len(response)), response]).tolist()


def with_bald_kit(checkpoints, pairs, loader):
    gaps = []

    @contextmanager
    def planned(checkpoint):
        with loader.attached(checkpoint, "float32") as model:
            yield [streamed_pass(model, pairs)]

    with run_together(map(planned, checkpoints if loader.streams(checkpoints[0].base, "float32") else ())):
        for checkpoint in checkpoints:
            with loader.attached(checkpoint, "float32") as model:
                found = {one.index: gaps_of(one.logits, pairs[one.index][1]) for one in teacher_force(model, pairs)}
            gaps += [gap for index in sorted(found) for gap in found[index]]
    return gaps


@torch.inference_mode()
def with_accelerate(checkpoints, pairs, batch_size):
    folder = checkpoints[0].base.folder
    model = tf.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, device_map={"": "disk"}, offload_folder=folder.parent / "offload"
    )
    ordered = sorted(pairs, key=lambda pair: len(pair[0]) + len(pair[1]))
    for _ in checkpoints:
        for batch in (ordered[start : start + batch_size] for start in range(0, len(pairs), batch_size)):
            rows = [torch.tensor(prompt + response[:-1]) for prompt, response in batch]
            ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
            first = min(len(prompt) for prompt, _ in batch) - 1
            logits = model(input_ids=ids, use_cache=False, logits_to_keep=ids.shape[1] - first).logits
            for own, (prompt, response) in zip(logits, batch, strict=True):
                gaps_of(own[len(prompt) - 1 - first :][: len(response)], response)


def workload(args):
    prompts, lengths = build_workload(args.size, args.new_tokens)
    responses = [torch.randint(20, 1000, (length,), generator=torch.manual_seed(length)).tolist() for length in lengths]
    return list(zip(prompts, responses, strict=True))


def clocks():
    return torch.tensor([time.perf_counter(), time.process_time()], dtype=torch.float64)


def run_one_way(way, folder, args):
    tf.logging.disable_progress_bar()
    base = resolve_base(folder / "base")
    checkpoints = [Checkpoint(path.name, base, resolve_adapter(path)) for path in sorted(folder.glob("adapter-*"))]
    # A real run holds a tokenizer for each checkpoint.
    tokenizers = [b"x" * memory.tokenizer_bytes(tf.AutoConfig.from_pretrained(base.folder)) for _ in checkpoints]
    loader = Loader("cpu", memory=None if way == "whole" else args.memory)
    loader.streams = lambda *_: way == "streamed"  # also where the layers that are left would fit
    if way == "whole":
        loader.attached(checkpoints[0], "float32")
    pairs, read_before, start = workload(args), psutil.Process().io_counters().read_chars, clocks()
    if way == "accelerate":
        gaps = with_accelerate(checkpoints, pairs, args.batch_size)
    else:
        gaps = with_bald_kit(checkpoints, pairs, loader)
    seconds, read = (clocks() - start).tolist(), psutil.Process().io_counters().read_chars - read_before
    del tokenizers
    print(json.dumps([seconds, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, read, gaps]))


def measure(shape, folder, args):
    config = build_config(shape, args.layers)
    if args.scale_vocabulary:
        config.vocab_size = config.vocab_size * config.num_hidden_layers // build_config(shape).num_hidden_layers
    size = write_weights(folder, config, args.adapters)
    print(f"{shape}: {config.num_hidden_layers} layers, vocabulary {config.vocab_size:,}, {size / 1e9:.1f} GB of files")
    time.sleep(2)  # a file that is any fresher is hashed at every use
    first = None
    for way in args.ways:
        command = [sys.executable, *sys.argv, "--child", way, folder]
        variables = GIVEN_VARIABLES | {"XDG_CACHE_HOME": folder}
        done = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=variables)
        (wall, cpu), peak, read, gaps = json.loads(done.stdout)
        seconds = cpu if args.cpu_time else wall
        first = first or (way, seconds, gaps)
        line = f"  {way:<10} {wall:6.1f} s, {cpu:6.1f} s of CPU, peak {peak / 1e9:5.2f} GB"
        line += f", read {read / 1e9:.1f} GB" if way == "streamed" else ""
        line += f"; {first[1] / seconds:.2f}x the speed of {first[0]}" if way != first[0] else ""
        if gaps and not all(map(math.isfinite, gaps)):
            sys.exit(f"{way} gave gaps that are not finite")
        if way != first[0] and gaps and first[2]:
            line += f"; gaps differ by at most {max(abs(a - b) for a, b in zip(gaps, first[2], strict=True)):.1g}"
        print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["7b", "9b", "12b"])
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--layers", type=int, help="instead of the shape's own number")
    parser.add_argument("--scale-vocabulary", action="store_true", help="so that the logits keep their share of work")
    parser.add_argument("--size", type=int, default=250)
    parser.add_argument("--new-tokens", nargs=2, type=int, default=[80, 200], metavar=("LEAST", "MOST"))
    parser.add_argument("--adapters", type=int, default=1)
    parser.add_argument("--memory", type=byte_count, default="6GB")
    parser.add_argument("--batch-size", type=int, default=4, help="for accelerate")
    parser.add_argument("--cpu-time", action="store_true", help="compare by it, on a machine that is busy")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        run_one_way(args.child[0], Path(args.child[1]), args)
        return
    print(f"{args.size} records, {sum(len(response) for _, response in workload(args)):,} response tokens")
    for shape in args.shapes:
        with tempfile.TemporaryDirectory() as scratch:
            measure(shape, Path(scratch), args)


if __name__ == "__main__":
    main()
