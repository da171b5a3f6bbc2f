"""llama.cpp's server as a peer: the same merged float32 weights, the same prompt tokens, greedy."""

import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import requests
import torch

SLOTS = 8


def convert(source, folder):
    weights = folder / "merged.gguf"
    command = [sys.executable, source / "convert_hf_to_gguf.py", folder, "--outtype", "f32", "--outfile", weights]
    done = subprocess.run(
        command, capture_output=True, text=True, check=False, env=os.environ | {"HF_HUB_OFFLINE": "1"}
    )
    if done.returncode:
        sys.exit(done.stderr)
    return weights


@contextmanager
def serving(source, variables, weights, row_tokens, options):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [source / "build/bin/llama-server", "--model", weights, "--host", "127.0.0.1", "--port", port]
    command += ["--parallel", SLOTS, "--ctx-size", SLOTS * row_tokens, "--threads", torch.get_num_threads(), *options]
    url = f"http://127.0.0.1:{port}"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), env=variables, **quiet) as server:
        try:
            while not _healthy(url):
                if server.poll() is not None:
                    sys.exit(f"llama-server stopped with status {server.returncode}")
                time.sleep(0.1)
            yield url
        finally:
            server.terminate()


def _healthy(url):
    try:
        return requests.get(f"{url}/health", timeout=5).ok
    except requests.ConnectionError:
        return False


def complete(url, prompts, max_new_tokens):
    """Each slot gets a run of the sorted prompts, which makes the most of its prefix cache."""
    order = sorted(range(len(prompts)), key=prompts.__getitem__)
    responses = [None] * len(prompts)

    def serve(slot):
        for index in order[slot * len(order) // SLOTS : (slot + 1) * len(order) // SLOTS]:
            request = {"prompt": prompts[index], "n_predict": max_new_tokens, "id_slot": slot, "cache_prompt": True}
            request |= {"temperature": 0, "samplers": ["top_k"], "top_k": 1, "return_tokens": True}
            reply = requests.post(f"{url}/completion", json=request, timeout=3600)
            reply.raise_for_status()
            responses[index] = reply.json()["tokens"]

    with ThreadPoolExecutor(SLOTS) as pool:
        list(pool.map(serve, range(SLOTS)))
    return responses
