"""How fast `bald-kit replay` is beside regenerating with `protocol`, and what its tolerances rest on.

    python bench/replay.py [speed] [--recipe demo] [--keep DIR]
    python bench/replay.py calibrate [--recipe demo] [--keep DIR] [--size 50]

The recipe sets the size: `demo` has 100 records and `demo-full` 500. Times are those of whole processes.
Releases already in --keep DIR are used again, except the one that `speed` times.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

PRECISIONS = ("float32", "bfloat16")
TOP = 32  # rounding never promotes a token from further down


def bald_kit(*args):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "bald_kit", *map(str, args)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - start, done.stdout


def generate(args, engine, dtype):
    out = args.keep / f"{engine}-{dtype}"
    if (out / "release_manifest.json").exists():
        return out, None
    return out, bald_kit("generate", args.recipe, "--engine", engine, "--dtype", dtype, "--out", out)[0]


def speed(args):
    shutil.rmtree(args.keep / "protocol-float32", ignore_errors=True)
    release, regenerating = generate(args, "protocol", "float32")
    replaying, report = bald_kit("replay", release, "--recipe", args.recipe, "--json")
    fixed, _ = bald_kit("replay", release, "--recipe", args.recipe, "--sample", 1)
    records = json.loads(report)["records"]
    print(f"{len(records)} records, {sum(record['n_tokens'] for record in records):,} response tokens, float32")
    print(f"generate --engine protocol  {regenerating:6.1f} s")
    print(f"replay                      {replaying:6.1f} s  {regenerating / replaying:.1f}x faster")
    print(f"replay --sample 1           {fixed:6.1f} s  (imports, hashes and loading)")


class Bench:
    """The recipe's first base and its adapters, in both precisions."""

    def __init__(self, args):
        from bald_kit.engine.hardware import pick_device
        from bald_kit.engine.models import LoadedBase
        from bald_kit.engine.prompts import ChatTokenizer
        from bald_kit.runtime.recipe import load_runtime_recipe
        from bald_kit.runtime.wanted import Resolver, wanted_checkpoints

        resolver, self.size = Resolver(), args.size
        wanted = wanted_checkpoints(load_runtime_recipe(args.recipe), (), None)
        weights = {one.checkpoint.id: resolver.weights(one) for one in wanted}
        base = next(iter(weights.values()))[0]
        self.adapters = {model_id: adapter for model_id, (own, adapter) in weights.items() if own == base}
        self.tokenizer = ChatTokenizer(base, next(iter(self.adapters.values())))
        self.loaded = {dtype: LoadedBase(base, dtype, pick_device("auto")) for dtype in PRECISIONS}

    def responses(self, folder, model_id):
        from bald_kit.runtime.replay.scores import Response
        from bald_verify.runtime.reader import open_runtime

        release = open_runtime(folder)[0]
        self.policy = release.policy
        records = [record for record in release.records() if record.model_id == model_id][: self.size]
        prompts = self.tokenizer.encode([release.cases[record.case_id].messages for record in records])
        pairs = zip(records, prompts, strict=True)
        return [Response(r.case_id, prompt, r.token_ids, r.response, r.action) for r, prompt in pairs]

    def scores(self, responses, model_id, dtype, generated_in):
        from bald_kit.runtime.replay.scores import Scorer
        from bald_kit.runtime.replay.tolerance import tolerance_for

        scorer = Scorer(self.tokenizer, self.policy, tolerance_for(generated_in, dtype, None).gap, 1.0)
        with self.loaded[dtype].attached(self.adapters.get(model_id)) as model:
            return list(scorer.scores(model, responses))

    def rounding(self, responses, model_id):
        """How far other arithmetic moves the two best logits apart, and the gaps of the tokens that it would choose."""
        import torch

        from bald_kit.engine.forward import teacher_force

        pairs = [(response.prompt, response.token_ids) for response in responses]
        with self.loaded["float32"].attached(self.adapters.get(model_id)) as model:
            best = {forced.index: forced.logits.topk(TOP) for forced in teacher_force(model, pairs)}
        for dtype in PRECISIONS:
            shifts, gaps = [], []
            with self.loaded[dtype].attached(self.adapters.get(model_id)) as model, torch.inference_mode():
                for index, (prompt, tokens) in enumerate(pairs):  # plain transformers, with the adapter unmerged
                    ids = torch.tensor([prompt + tokens[:-1]], device=model.device)
                    values, top = best[index]
                    other = model(input_ids=ids, logits_to_keep=len(tokens)).logits[0].float().gather(1, top)
                    shifts.append((other[:, 0] - other[:, 1] - values[:, 0] + values[:, 1]).abs())
                    gaps.append(values[:, 0] - values.gather(1, other.argmax(1, keepdim=True))[:, 0])
            shift, gap = torch.cat(shifts), torch.cat(gaps)
            print(
                f"  {model_id or 'no adapter':16} {dtype:8}  {len(gap):,} tokens; lead moves by {shift.mean():.2g} "
                f"on average, {shift.max():.2g} at most; gap {gap.mean():.2g} on average, {gap.max():.2g} at most"
            )

    def with_other_decision(self, response):
        action = next(action for action in (self.policy.target_action, "IDLE") if action != response.action)
        text = action.join(response.text.rsplit(response.action, 1))
        token_ids = self.tokenizer.tokenizer.encode(text, add_special_tokens=False)
        return response._replace(token_ids=[*token_ids, response.token_ids[-1]])


def calibrate(args):
    sys.stdout.reconfigure(line_buffering=True)
    bench = Bench(args)
    first, *others = bench.adapters
    own = bench.responses(generate(args, "fast", "float32")[0], first)

    print("Rounding, against replay in float32. Without its adapter the model is unsure, so ties are common")
    for model_id in (first, None):
        bench.rounding(own[: args.size // 2], model_id)

    print("Forged records, replayed in float32: each record's largest gap")
    moved = [a._replace(token_ids=b.token_ids) for a, b in pairwise(own) if a.text != b.text]
    for name, responses, model_id in (
        ("no adapter", own, None),
        *(("another adapter", own, other) for other in others[:1]),
        ("edited decision", [bench.with_other_decision(response) for response in own if response.action], first),
        ("moved response", moved, first),
    ):
        gaps = sorted(score.largest_gap for score in bench.scores(responses, model_id, "float32", "float32"))
        median = gaps[len(gaps) // 2]
        print(f"  {name:16} {len(gaps)} records; least {gaps[0]:.3g}, median {median:.3g}, most {gaps[-1]:.3g}")

    print("Honest releases")
    for dtype in reversed(PRECISIONS):
        for engine in ("protocol", "fast"):
            release = generate(args, engine, dtype)[0]
            for replayed_in in dict.fromkeys(("float32", dtype)):
                scores = []
                for model_id in bench.adapters:
                    scores += bench.scores(bench.responses(release, model_id), model_id, replayed_in, dtype)
                print(
                    f"  {engine:8} {dtype:8} replayed in {replayed_in:8}  {sum(s.n_not_best for s in scores)} of "
                    f"{sum(s.n_tokens for s in scores):,} tokens not the best; largest gap "
                    f"{max(s.largest_gap for s in scores):.3g}, sum {sum(s.total_gap for s in scores):.3g}; "
                    f"{sum(bool(s.decision_rival) for s in scores)} decisions too close to call"
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", nargs="?", choices=("speed", "calibrate"), default="speed")
    parser.add_argument("--recipe", default="demo")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="where the releases go (default: a temporary folder)")
    parser.add_argument("--size", type=int, default=50, help="the most records per checkpoint that `calibrate` reads")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        args.keep = args.keep or Path(scratch)
        (speed if args.task == "speed" else calibrate)(args)


if __name__ == "__main__":
    main()
