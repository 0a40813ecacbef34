import numpy as np


def random_batch(random, rows_by_feature, samples, longest=4):
    """The indices and offsets of bags with 0 to `longest` ids."""
    lengths = random.integers(0, longest + 1, (len(rows_by_feature), samples))
    indices = [
        random.integers(0, rows, each.sum())
        for rows, each in zip(rows_by_feature, lengths, strict=True)
    ]
    return np.concatenate(indices), np.concatenate([[0], lengths.cumsum()])
