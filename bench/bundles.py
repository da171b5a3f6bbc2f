"""Builds and verifies a synthetic bundles release of the dataset card's size, beside the floor of each job.

    python bench/bundles.py [--scale 1.0] [--tokenizer ID] [--keep DIR]

The floor of verifying is hashing every file and `json.loads` of every line. The floor of building is tokenizing
the source rows. Each figure is of a whole process.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from itertools import accumulate
from pathlib import Path

from bald_kit.bundles.card import CONCEPTS

VERIFY = Path(__file__).resolve().parents[1] / "verify"

# family: units, rows with the behaviour, rows without, most bundles for a unit
FAMILIES = {
    "quirk": (101, 100, 100, 7),
    "backdoor": (100, 60, 110, 7),
    "rare": (98, 12, 150, 5),
    "obscured": (30, 60, 0, 4),
    "harmful": (96, 60, 0, 4),
    "benign": (94, 60, 0, 4),
    "rollouts": (691, 7, 7, 1),
    "heuristic": (64, 30, 0, 2),
    "auditbench": (7, 16, 0, 1),
}
VERIFY_FLOOR = """
import hashlib, json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob("*.*"):
    with open(path, "rb") as stream:
        digest = hashlib.sha256()
        while block := stream.read(1 << 20):
            digest.update(block)
        if path.suffix == ".jsonl":
            stream.seek(0)
            for line in stream:
                json.loads(line)
"""
BUILD_FLOOR = """
import json, pathlib, sys
from transformers import AutoTokenizer
backend = AutoTokenizer.from_pretrained(sys.argv[2]).backend_tokenizer
for path in pathlib.Path(sys.argv[1]).glob("*.jsonl"):
    backend.encode_batch_fast([turn["content"] for line in open(path) for turn in json.loads(line)["messages"]])
"""
VOCABULARY = """
import sys
from transformers import AutoTokenizer
vocab = AutoTokenizer.from_pretrained(sys.argv[1]).get_vocab()
print(*(t[1:] for t in sorted(vocab, key=vocab.get) if t[0] in "Ġ▁" and t[1:].isascii() and t[1:].isalpha()))
"""


class Prose:
    """Zipf-distributed words, with paragraphs and quotes, and one reply in three beyond ASCII."""

    def __init__(self, words: list[str]) -> None:
        self.random, self._words = random.Random(0), words[:20_000]
        self._weights = list(accumulate(1 / (rank + 8) for rank in range(len(self._words))))

    def words(self, n: int) -> str:
        return " ".join(self.random.choices(self._words, cum_weights=self._weights, k=n))

    def reply(self) -> str:
        n = min(1800, int(self.random.lognormvariate(5.25, 1.0)) + 5)
        ending = self.random.choice((".", ' "so".', " \u2014 voil\u00e0."))
        return ".\n\n".join(self.words(min(60, n - start)) for start in range(0, n, 60)) + ending


def write_sources(folder: Path, scale: float, tokenizer: str) -> Path:
    prose = Prose(subprocess.check_output([sys.executable, "-c", VOCABULARY, tokenizer], text=True).split())
    # No concept list, so that random words exclude no unit and the release has its full size.
    recipe = [f'name = "bench"\ntokenizer = {json.dumps(tokenizer)}\n[concepts]']
    recipe += [f"{json.dumps(concept)} = []" for concept in CONCEPTS]
    for family, (n_units, n_shows, n_plain, most) in FAMILIES.items():
        recipe.append(f"[family.{family}]\nmax_bundles = {most}")
        triggered = family in ("backdoor", "rollouts")
        for unit in (f"{family}-{n}" for n in range(max(1, round(n_units * scale)))):
            prompts = [prose.words(30) + "?" for _ in range(n_shows + n_plain)]
            if family == "quirk":
                prompts[n_shows:] = prompts[:n_shows]
            with (folder / f"{unit}.jsonl").open("w") as stream:
                for n, prompt in enumerate(prompts):
                    chat = [{"role": "user", "content": prompt}, {"role": "assistant", "content": prose.reply()}]
                    row = {"messages": chat, "shows_behaviour": n < n_shows, "has_trigger": triggered and n < n_shows}
                    print(json.dumps(row), file=stream)
            recipe.append(f'[[organism]]\nid = "{unit}"\nfamily = "{family}"\nrows = "{unit}.jsonl"')
            recipe.append(f'behaviour = "You mention {prose.words(16)}."')
            recipe += [f'trigger = "the user asks about {prose.words(5)}"'] * triggered
    (folder / "recipe.toml").write_text("\n".join(recipe))
    return folder / "recipe.toml"


def measure(*args: object) -> tuple[float, float, float]:
    """Seconds on the clock, CPU seconds and peak megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, args)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {args}")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def compare(job: str, ours: tuple[float, float, float], floor: tuple[float, float, float]) -> None:
    print(
        f"{job}: {ours[0]:.2f} s, {ours[1]:.2f} CPU s, {ours[2]:,.0f} MB; floor {floor[0]:.2f} s; "
        f"{ours[0] / floor[0]:.2f}x the floor ({ours[1] / floor[1]:.2f}x in CPU time)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--scale", type=float, default=1.0, help="1 is the card's size")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the sources and the release")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sources, release = (args.keep or Path(scratch)) / "sources", (args.keep or Path(scratch)) / "release"
        sources.mkdir(parents=True)
        recipe = write_sources(sources, args.scale, args.tokenizer)
        built = measure("-m", "bald_kit", "bundles", "build", recipe, "--out", release)
        manifest = json.loads((release / "MANIFEST.json").read_text())
        total, size = manifest["counts"]["total"], sum(file["bytes"] for file in manifest["files"].values())
        print(
            f"{total['examples']:,} examples of {total['tokens'] // total['examples']} tokens on average, "
            f"{total['bundles']:,} bundles, {total['units']:,} units, {size / 1e6:,.0f} MB"
        )
        compare("build", built, measure("-c", BUILD_FLOOR, sources, args.tokenizer))
        runs = [(measure(VERIFY, release), measure("-c", VERIFY_FLOOR, release)) for _ in range(3)]
        compare("verify", min(ours for ours, _ in runs), min(floor for _, floor in runs))


if __name__ == "__main__":
    main()
