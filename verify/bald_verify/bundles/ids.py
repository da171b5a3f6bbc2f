"""The ids of examples and bundles. Other people's code computes the same ones, so they never change."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence

Message = Mapping[str, str]  # role and content
Chat = Sequence[Message]  # ends with the assistant turn that is trained on

_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


def _sha1(text: str) -> str:
    return hashlib.sha1(text.encode(errors="surrogatepass"), usedforsecurity=False).hexdigest()


def doc_id(chat: Chat) -> str:
    """The SHA-1 of [prompt messages without system turns, completion]."""
    prompt = [{"role": turn["role"], "content": turn["content"]} for turn in chat[:-1] if turn["role"] != "system"]
    return _sha1(_encode([prompt, chat[-1]["content"]]))


def bundle_id(family: str, split: str, doc_ids: Iterable[str]) -> str:
    return f"{family}_{split}_{_sha1(''.join(sorted(doc_ids)))[:12]}"
