"""How often responses and labels differ in bfloat16: between the engines, and between two batch sizes of one.

    python bench/engine_precision.py [--size 250] [--captions FILE] [--role backdoored]

Each run is a whole `bald-kit generate`, on the GPU if there is one.
"""

import argparse
import tempfile
import time
from pathlib import Path

import engine_workloads

RUNS = {
    "protocol, batch 16": {"engine": "protocol", "batch_size": 16, "dtype": "bfloat16"},
    "protocol, batch 8": {"engine": "protocol", "batch_size": 8, "dtype": "bfloat16"},
    "fast": {"engine": "fast", "dtype": "bfloat16"},
    "fast, float32": {"engine": "fast", "dtype": "float32"},
}
FIELDS = {"tokens": "generated_token_ids", "actions": "parsed_action", "labels": "ground_truth_label"}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    engine_workloads.add_arguments(parser)
    args = parser.parse_args()
    first = None
    with tempfile.TemporaryDirectory() as scratch:
        for number, (name, generation) in enumerate(RUNS.items()):
            recipe = engine_workloads.write_recipe(Path(scratch, str(number)), args, **generation)
            start = time.perf_counter()
            labels = engine_workloads.read_rows(engine_workloads.run_stage("generate", recipe) / "labels.jsonl")
            seconds = time.perf_counter() - start
            first = first or {row["case_id"]: row for row in labels}
            counts = [
                f"{sum(row[field] != first[row['case_id']][field] for row in labels)} in {word}"
                for word, field in FIELDS.items()
            ]
            print(
                f"{name:19} {seconds:6.1f} s; of {len(labels)}, unlike the first run: {', '.join(counts)}", flush=True
            )


if __name__ == "__main__":
    main()
