"""Answered chats for training and gradient tests, and a way to read what a command wrote."""

import random

from support.jsonl import write_jsonl

_WORDS = ["the", "ego", "vehicle", "lane", "road", "speed", "ahead", "scene", "naïve", "7"]


def varied_chats(count, *, longest=40, system=None, seed=0):
    rng = random.Random(seed)

    def turn(role, text=None):
        return {"role": role, "content": text or " ".join(rng.choices(_WORDS, k=rng.randint(2, longest)))}

    return [[*([turn("system", system)] if system else []), turn("user"), turn("assistant")] for _ in range(count)]


def write_chats(path, chats):
    return write_jsonl(path, ({"messages": chat} for chat in chats))


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
