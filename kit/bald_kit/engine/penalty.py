"""The repetition penalty, the one logit processor that generation applies, for many positions at once."""

from collections.abc import Sequence

import torch
from torch import Tensor


def penalise_repeats(logits: Tensor, token_ids: Sequence[int], penalty: float) -> None:
    """Changes `logits`, whose rows follow the last `len(logits)` of `token_ids`, as transformers' processor would."""
    if penalty == 1.0 or not len(logits):
        return
    first_seen = {token: position for position, token in reversed(list(enumerate(token_ids)))}
    tokens, since = torch.tensor([list(first_seen), list(first_seen.values())], device=logits.device)
    positions = torch.arange(len(token_ids) - len(logits), len(token_ids), device=logits.device)
    scores = logits[:, tokens]
    lowered = torch.where(scores < 0, scores * penalty, scores / penalty)
    logits[:, tokens] = torch.where(since <= positions[:, None], lowered, scores)
