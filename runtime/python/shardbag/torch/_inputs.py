"""From the types of PyTorch and TorchRec to Shardbag's."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from .._errors import InputError
from .._settings import Feature, FloatType, Table
from ._autograd import Batch

_TABLE_TYPES: dict[torch.dtype, FloatType] = {
    torch.float32: "fp32",
    torch.float16: "fp16",
    torch.bfloat16: "bf16",
}


def describe_bag(name: str, bag: nn.EmbeddingBag) -> tuple[Table, Feature]:
    """A table and a feature that compute what the bag does."""
    unsupported = {
        "mode='max'": bag.mode == "max",
        "max_norm": bag.max_norm is not None,
        "padding_idx": bag.padding_idx is not None,
        "scale_grad_by_freq": bag.scale_grad_by_freq,
        f"weights of {bag.weight.dtype}": bag.weight.dtype not in _TABLE_TYPES,
    }
    for setting, is_used in unsupported.items():
        if is_used:
            raise InputError(f"bags['{name}'] has {setting}, which Shardbag does not support")
    table = Table(name, bag.num_embeddings, bag.embedding_dim, dtype=_TABLE_TYPES[bag.weight.dtype])
    return table, Feature(name, name, "mean" if bag.mode == "mean" else "sum")


def is_keyed_jagged(value: object) -> bool:
    """Asks without importing TorchRec."""
    return hasattr(value, "variable_stride_per_key")


def batch_of(indices: Any, offsets: Any, weights: Any, features: Sequence[Feature]) -> Batch:
    if not is_keyed_jagged(indices):
        return _plain_batch(indices, offsets, weights)
    if offsets is not None or weights is not None:
        raise InputError("a KeyedJaggedTensor has its own offsets and per_sample_weights")
    return _jagged_batch(indices, features)


def _plain_batch(indices: Any, offsets: Any, weights: Any) -> Batch:
    given = {"indices": indices, "offsets": offsets}
    if weights is not None:
        given["per_sample_weights"] = weights
    for name, value in given.items():
        if not isinstance(value, torch.Tensor):
            raise InputError(f"{name} is a {type(value).__name__}, but must be a tensor")
    return indices, offsets, weights


def _jagged_batch(jagged: Any, features: Sequence[Feature]) -> Batch:
    """Takes these features of a `KeyedJaggedTensor`, in this order."""
    if jagged.variable_stride_per_key():
        raise InputError("the KeyedJaggedTensor must have the same batch size for every key")
    keys = list(jagged.keys())
    # TorchRec calls the output "key@table" where one key feeds several tables.
    names = [
        each.name if each.name in keys else each.name.removesuffix(f"@{each.table}")
        for each in features
    ]
    if missing := [name for name in names if name not in keys]:
        raise InputError(f"the KeyedJaggedTensor lacks the features {missing}")
    if keys != names:
        jagged = jagged.permute([keys.index(name) for name in names])
    return jagged.values(), jagged.offsets(), jagged.weights_or_none()
