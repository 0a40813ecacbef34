"""Shardbag against the real FBGEMM, on the CPU."""

import numpy as np
import pytest
import torch
from batches import random_batch
from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
from torch.testing import assert_close

import shardbag


def tensors(arrays, dtype=torch.int64):
    return [torch.from_numpy(array).to(dtype) for array in arrays]


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("buckets", [1, 3, 64])
@pytest.mark.parametrize("layout", ["even", "uneven", "keep_ids", "batch_sizes"])
def test_bucketize_agrees_exactly(layout, buckets, dtype):
    random = np.random.default_rng(buckets)
    block_sizes = [5, 1000, 37]
    rows = [size * buckets for size in block_sizes]
    indices, offsets = tensors(random_batch(random, rows, 20, longest=12), dtype)
    weights = torch.rand(len(indices))
    boundaries = [shardbag.uniform_boundaries(size, buckets) for size in block_sizes]
    batch_sizes, extra = None, {"keep_orig_idx": layout == "keep_ids"}
    if layout == "uneven":
        boundaries = [[0, *sorted(random.integers(0, n, buckets - 1).tolist()), n] for n in rows]
        extra["block_bucketize_pos"] = [torch.tensor(each, dtype=dtype) for each in boundaries]
    if layout == "batch_sizes":
        batch_sizes = [10, 37, 13]
        indices %= min(rows)
        extra |= {"batch_size_per_feature": torch.tensor(batch_sizes, dtype=dtype), "max_B": 37}

    expected = torch.ops.fbgemm.block_bucketize_sparse_features(
        offsets.diff(),
        indices,
        True,
        True,
        torch.tensor(block_sizes, dtype=dtype),
        buckets,
        weights,
        **extra,
    )
    bucketize = shardbag.Bucketizer(boundaries, keep_ids=layout == "keep_ids")
    actual = bucketize(
        indices, offsets, weights, batch_sizes=batch_sizes, positions=True, permutation=True
    )
    found = (
        actual.lengths,
        actual.indices,
        actual.sample_weights,
        actual.positions,
        actual.permutation,
    )
    assert_close(found, expected, rtol=0, atol=0)


SHAPES = [(50, 8), (7, 36), (300, 128)]
TABLE_OF_FEATURE = [0, 1, 1, 2]
ROWS = [SHAPES[table][0] for table in TABLE_OF_FEATURE]
OPTIMIZERS = {
    "sgd": EmbOptimType.EXACT_SGD,
    "adagrad": EmbOptimType.EXACT_ADAGRAD,
    "rowwise_adagrad": EmbOptimType.EXACT_ROWWISE_ADAGRAD,
}


def twins(pooling, optimizer="sgd", dtype="fp32"):
    """Shardbag's tables and FBGEMM's, with the same rows."""
    torch.manual_seed(0)
    peer = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(*shape, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU) for shape in SHAPES],
        feature_table_map=TABLE_OF_FEATURE,
        weights_precision=SparseType(dtype),
        optimizer=OPTIMIZERS[optimizer],
        learning_rate=0.05,
        eps=1e-3,
        pooling_mode=tbe.PoolingMode[pooling.upper()],
    )
    ours = shardbag.Embeddings(
        [shardbag.Table(f"t{t}", *shape, dtype=dtype) for t, shape in enumerate(SHAPES)],
        [shardbag.Feature(f"f{f}", f"t{t}", pooling) for f, t in enumerate(TABLE_OF_FEATURE)],
        shardbag.Options(optimizer=shardbag.Optimizer(optimizer, 0.05, eps=1e-3)),
    )
    for t, weights in enumerate(peer.split_embedding_weights()):
        ours.write_rows(f"t{t}", 0, weights.normal_().float())
    return ours, peer


@pytest.mark.parametrize("dtype", ["fp32", "fp16"])
@pytest.mark.parametrize(("pooling", "weighted"), [("sum", False), ("sum", True), ("mean", False)])
def test_lookups_agree(pooling, weighted, dtype):
    ours, peer = twins(pooling, dtype=dtype)
    indices, offsets = tensors(random_batch(np.random.default_rng(0), ROWS, 32, longest=20))
    weights = torch.randn(len(indices)) if weighted else None
    assert_close(
        torch.from_numpy(ours.lookup(indices, offsets, weights)), peer(indices, offsets, weights)
    )


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize(("pooling", "weighted"), [("sum", False), ("sum", True), ("mean", False)])
def test_ten_updates_agree(pooling, weighted, optimizer):
    ours, peer = twins(pooling, optimizer)
    random = np.random.default_rng(1)
    for _ in range(10):
        indices, offsets = tensors(random_batch(random, ROWS, 32))
        weights = torch.randn(len(indices), requires_grad=True) if weighted else None
        gradients = torch.randn(32, ours.pooled_width)
        peer(indices, offsets, weights).backward(gradients)

        weight_gradients = torch.empty(len(indices)) if weighted else None
        ours.forward(indices, offsets, weights.detach() if weighted else None)
        ours.backward(gradients, sample_weight_gradients=weight_gradients)
        if weighted:
            assert_close(weight_gradients, weights.grad, rtol=1e-4, atol=1e-4)
    for t, weights in enumerate(peer.split_embedding_weights()):
        assert_close(torch.from_numpy(ours.read_rows(f"t{t}")), weights, rtol=1e-5, atol=2e-5)
