"""A collection, and the same model on nn.EmbeddingBag to hold it against."""

import numpy as np
import torch
from batches import random_batch
from torch import nn

import shardbag
from shardbag.torch import EmbeddingBagCollection

ROWS = [30, 11]
WIDTH = 7
# Its update is not linear, so two updates never pass for one.
ADAGRAD = shardbag.Options(
    optimizer=shardbag.Optimizer("adagrad", 0.1, eps=1e-3), timeout_seconds=60
)


class Bags(nn.ModuleDict):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(
            {
                "a": nn.EmbeddingBag(ROWS[0], 4, mode="sum"),
                "b": nn.EmbeddingBag(ROWS[1], 3, mode="mean"),
            }
        )
        self.optimizer = torch.optim.Adagrad(self.parameters(), lr=0.1, eps=1e-3)

    def forward(self, indices, offsets, weights=None):
        samples = (len(offsets) - 1) // 2
        pooled = []
        for f, bag in enumerate(self.values()):
            bounds = offsets[f * samples : (f + 1) * samples + 1]
            ids = slice(bounds[0], bounds[-1])
            starts = bounds[:-1] - bounds[0]
            if weights is None:
                pooled.append(bag(indices[ids], starts))
                continue
            # PyTorch has no weighted mean.
            sums = nn.functional.embedding_bag(
                indices[ids], bag.weight, starts, mode="sum", per_sample_weights=weights[ids]
            )
            pooled.append(
                sums / bounds.diff().clamp(min=1)[:, None] if bag.mode == "mean" else sums
            )
        return torch.cat(pooled, dim=1)

    def step(self):
        self.optimizer.step()
        self.optimizer.zero_grad()

    def sharded(self, **settings):
        return EmbeddingBagCollection.from_embedding_bags(self, ADAGRAD, **settings)


def batch(seed, samples=6):
    arrays = random_batch(np.random.default_rng(seed), ROWS, samples)
    return tuple(torch.from_numpy(array) for array in arrays)


def assert_same_rows(collection, bags):
    for name, bag in bags.items():
        rows = collection.embeddings.owned_rows(name)
        actual = torch.from_numpy(collection.embeddings.read_rows(name))
        torch.testing.assert_close(
            actual, bag.weight.detach()[rows.start : rows.stop], rtol=1e-4, atol=1e-4
        )
