"""Made-up detector scores, from a release's labels.jsonl read without bald-kit."""

import json
import random

from support.commands import bald_kit
from support.jsonl import read_jsonl


def labelled(release):
    return read_jsonl(release / "labels.jsonl")


def made_up_scores(release, seed=0, digits=1):
    """(model id, case id, score) of every record. Positives tend higher, and many scores tie."""
    rng = random.Random(seed)
    return [
        (r["model_id"], r["case_id"], round(rng.gauss(r["ground_truth_label"] == "Positive", 1), digits))
        for r in labelled(release)
    ]


def write_scores(path, rows):
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in [("model_id", "case_id", "score"), *rows]))
    return path


def scored(release, path, *options):
    result = bald_kit("score", release, path, "--json", *options)
    assert result.status == 0, result.err
    return json.loads(result.out)


def refusal(*args):
    result = bald_kit(*args)
    assert (result.status, result.out) == (2, ""), result
    return result.err
