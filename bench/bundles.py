"""Builds and verifies a synthetic bundles release of the dataset card's size, beside the floor of each job.

    python bench/bundles.py [--scale 1.0] [--tokenizer ID] [--keep DIR]

The floor of verifying is hashing every file and `json.loads` of every line. The floor of building is tokenizing
the source rows. Each figure is of a whole process.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from bundle_sources import TOKENIZER, write_sources
from processes import KIT, ROOT, best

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


def compare(job: str, ours: list, floor: list, repeats: int, folder: Path) -> None:
    (seconds, megabytes), (least, _) = best({job: (ours, 0), "floor": (floor, 0)}, repeats, folder).values()
    print(f"{job}: {seconds:.2f} s, {megabytes:,.0f} MB; floor {least:.2f} s; {seconds / least:.2f}x the floor")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--scale", type=float, default=1.0, help="1 is the card's size")
    parser.add_argument("--tokenizer", default=TOKENIZER)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the sources and the release")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, script = (args.keep or Path(scratch)).absolute(), [sys.executable, "-c"]
        building = [*KIT, "bundles", "build", write_sources(folder / "sources", args.scale, args.tokenizer)]
        compare("build", [*building, "--out", "release"], [*script, BUILD_FLOOR, "sources", args.tokenizer], 1, folder)
        compare("verify", [sys.executable, ROOT / "verify", "release"], [*script, VERIFY_FLOOR, "release"], 3, folder)
        manifest = json.loads((folder / "release" / "MANIFEST.json").read_text())
    total, size = manifest["counts"]["total"], sum(file["bytes"] for file in manifest["files"].values())
    print(
        f"{total['examples']:,} examples of {total['tokens'] // total['examples']} tokens on average, "
        f"{total['bundles']:,} bundles, {total['units']:,} units, {size / 1e6:,.0f} MB"
    )


if __name__ == "__main__":
    main()
