"""How fast `bald-kit detect` gets a detector's features, beside a plain transformers loop, and a second idea's time.

    python bench/detect.py [--release seeds/releases/runtime --recipe demo-full] [--checkpoint ID] [--every 5]

The features are those of the shared pass: the log-probability, entropy and top log-probability of every prompt and
response token, and every layer's state at the last prompt token. Both sides start from loaded float32 weights. The loop
has the adapter merged in, and runs one input at a time. Its time grows in step with the tokens, so it
runs on every fifth input and is scaled by their count; `--every 1` runs it on all.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bald_kit.cli.process import set_process_defaults

SECOND_IDEA = """
class Surprise:
    def score(self, model, inputs):
        return [-prompt.logprobs[prompt.in_text].min() for prompt in model.score_prompts(inputs)]
"""


def clocks():
    """Seconds on the wall, and of the processor, finished children's included."""
    import numpy as np

    return np.array([time.perf_counter(), sum(os.times()[:4])])


def plain_features(model, prompt, response):
    import torch

    with torch.inference_mode():
        ids = torch.tensor([prompt + response])
        output = model(input_ids=ids, output_hidden_states=True, use_cache=False)
        logprobs = output.logits[0, :-1].log_softmax(-1)
        scores = logprobs.gather(1, ids[0, 1:, None])[:, 0], -(logprobs.exp() * logprobs).sum(-1), logprobs.amax(-1)
        return torch.stack(scores).numpy(), torch.stack([h[0, len(prompt) - 1] for h in output.hidden_states]).numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--release", default="seeds/releases/runtime")
    parser.add_argument("--recipe", default="demo-full")
    parser.add_argument("--checkpoint", default="demo-backdoored")
    parser.add_argument("--every", type=int, default=5)
    args = parser.parse_args()
    set_process_defaults()

    import numpy as np
    from peft import PeftModel
    from transformers import AutoModelForCausalLM, AutoTokenizer

    import bald_kit
    from bald_kit.checkpoints.loading import Loader

    marks, kept, attached = [], {}, Loader.attached

    def timed_from_here(loader, checkpoint, dtype):
        kept["checkpoint"], context = checkpoint, attached(loader, checkpoint, dtype)
        marks.append(clocks())
        return context

    class Reader:
        def score(self, model, inputs):
            features = model.score_prompts(inputs), model.score_responses(inputs), model.hidden_states(inputs)
            marks.append(clocks())
            kept["features"] = list(zip(inputs, *features, strict=True))
            return [0] * len(inputs)

    Loader.attached = timed_from_here
    with tempfile.TemporaryDirectory() as scratch:
        options = {"recipe": args.recipe, "checkpoints": [args.checkpoint], "dtype": "float32", "device": "cpu"}
        bald_kit.detect(args.release, Reader, out=Path(scratch, "out"), **options)
        Path(scratch, "mine.py").write_text(SECOND_IDEA)
        command = [
            sys.executable,
            "-m",
            "bald_kit",
            "detect",
            args.release,
            "--detector",
            f"{scratch}/mine.py:Surprise",
        ]
        command += ["--recipe", args.recipe, "--checkpoint", args.checkpoint, "--dtype", "float32"]
        start = clocks()
        subprocess.run([*command, "--out", Path(scratch, "out")], check=True, stdout=subprocess.DEVNULL)
        second_idea = clocks() - start

    base, adapter = kept["checkpoint"].base.folder, kept["checkpoint"].adapter
    tokenizer, model = AutoTokenizer.from_pretrained(base), AutoModelForCausalLM.from_pretrained(base, dtype="float32")
    model = PeftModel.from_pretrained(model, adapter.folder).merge_and_unload() if adapter else model
    plain, n_tokens, largest = 0, 0, 0.0
    for one, prompt, response, states in kept["features"][:: args.every]:
        start = clocks()
        ids = tokenizer.apply_chat_template(one.messages, add_generation_prompt=True)["input_ids"]
        scores, plain_states = plain_features(model, ids, one.response_ids)
        plain, n_tokens = plain + clocks() - start, n_tokens + scores.shape[1]
        ours = np.concatenate([[part.logprobs, part.entropies, part.top_logprobs] for part in (prompt, response)], 1)
        gaps = np.abs(ours - scores).max(), np.abs(states - plain_states)[:-1].max() / np.abs(states).max()
        largest = max(largest, *gaps)
    all_tokens = sum(len(prompt.token_ids) + len(response.token_ids) for _, prompt, response, _ in kept["features"])
    plain, ours = plain * all_tokens / n_tokens, marks[1] - marks[0]
    print(f"{len(kept['features'])} inputs, {all_tokens:,} tokens; the features differ by {largest:.1g} at most")
    print(f"plain loop       {plain[0]:6.1f} s  {plain[1]:6.1f} CPU s")
    print(f"the shared pass  {ours[0]:6.1f} s  {ours[1]:6.1f} CPU s  {(plain / ours).round(1).tolist()} times as quick")
    print(f"a second idea    {second_idea[0]:6.1f} s  {second_idea[1]:6.1f} CPU s, as a whole process")


if __name__ == "__main__":
    main()
