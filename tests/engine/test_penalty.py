import torch
from transformers import RepetitionPenaltyLogitsProcessor

from bald_kit.engine.penalty import penalise_repeats


def test_many_rows_at_once_equal_transformers_one_position_at_a_time():
    rows = [([3, 5, 3, 0, 7], 3), ([4, 4], 0), ([6], 1), ([1, 2, 8, 8, 9, 2, 5], 2)]
    logits = torch.randn(6, 10, generator=torch.Generator().manual_seed(0))
    seen = [tokens[: end + 1] for tokens, count in rows for end in range(len(tokens) - count, len(tokens))]
    process = RepetitionPenaltyLogitsProcessor(1.3)
    expected = [process(torch.tensor([tokens]), row[None].clone()) for tokens, row in zip(seen, logits, strict=True)]
    penalise_repeats(logits, rows, 1.3)
    assert torch.equal(logits, torch.cat(expected))
