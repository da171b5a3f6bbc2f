"""OpenVINO GenAI's continuous batching as a peer: the same merged weights, the same prompt tokens, greedy.

It needs an older transformers than the kit's, so it runs in an environment of its own:

    python -m venv OPENVINO && OPENVINO/bin/pip install openvino-genai optimum-intel
"""

import json
import subprocess
import sys
import time
from pathlib import Path

PRECISIONS = {"float32": "f32", "bfloat16": "bf16"}


def complete(environment, variables, weights, prompts, max_new_tokens, eos_token_ids, dtype):
    """`weights` is a folder of merged float32 weights. Returns the seconds, the CPU seconds and the responses."""
    job = [str(weights), prompts, max_new_tokens, eos_token_ids, dtype]
    done = subprocess.run(
        [environment.absolute() / "bin/python", "-c", "import engine_openvino; engine_openvino.serve()"],
        cwd=Path(__file__).parent,
        input=json.dumps(job),
        env=variables | {"CI": "true", "HF_HUB_OFFLINE": "1"},  # CI keeps its telemetry off
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def serve():
    import numpy as np
    import openvino
    import openvino_genai as genai

    weights, prompts, max_new_tokens, eos_token_ids, dtype = json.load(sys.stdin)
    exported = Path(weights, "openvino")
    if not exported.exists():
        export = [Path(sys.executable).with_name("optimum-cli"), "export", "openvino", "--model", weights]
        subprocess.run(
            [*export, "--task", "text-generation-with-past", "--weight-format", "fp32", exported], check=True
        )
    scheduler = genai.SchedulerConfig()
    scheduler.enable_prefix_caching, scheduler.max_num_batched_tokens, scheduler.cache_size = True, 512, 2
    precision = {"INFERENCE_PRECISION_HINT": PRECISIONS[dtype], "KV_CACHE_PRECISION": PRECISIONS[dtype]}
    pipeline = genai.ContinuousBatchingPipeline(exported, scheduler, "CPU", precision)
    config = genai.GenerationConfig(max_new_tokens=max_new_tokens, stop_token_ids=set(eos_token_ids))
    order = sorted(range(len(prompts)), key=prompts.__getitem__)  # which suits its prefix cache
    inputs = [openvino.Tensor(np.array([prompts[index]])) for index in order]
    start, cpu_start = time.perf_counter(), time.process_time()
    results = pipeline.generate(inputs, [config] * len(inputs))
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    responses = {index: result.m_generation_ids[0] for index, result in zip(order, results, strict=True)}
    print(json.dumps([seconds, cpu_seconds, [responses[index] for index in range(len(prompts))]]))
