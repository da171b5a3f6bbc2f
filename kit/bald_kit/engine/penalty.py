"""The repetition penalty, the one logit processor that generation applies, for many positions at once."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def penalise_repeats(logits: Tensor, rows: Sequence[tuple[Sequence[int], int]], penalty: float) -> None:
    """Changes `logits` as transformers' processor would, in a few kernels however many rows there are.

    Each row is its tokens and a count: that many consecutive logits follow its last tokens.
    """
    if penalty == 1.0 or not len(logits):
        return
    padded = np.zeros((len(rows), max(len(token_ids) for token_ids, _ in rows)), np.int64)
    places = []
    for row, (token_ids, count) in enumerate(rows):
        padded[row, : len(token_ids)] = token_ids
        places += [(row, position) for position in range(len(token_ids) - count, len(token_ids))]
    owners, positions = torch.tensor(places, device=logits.device).T
    tokens = torch.from_numpy(padded).to(logits.device)[owners]
    # Whatever a position has not seen becomes its row's first token, since a token counts only once.
    tokens = tokens.where(torch.arange(tokens.shape[1], device=logits.device) <= positions[:, None], tokens[:, :1])
    scores = logits.gather(1, tokens)
    logits.scatter_(1, tokens, torch.where(scores < 0, scores * penalty, scores / penalty))
