"""Sharded tables as a PyTorch module. Only this part of the package imports PyTorch."""

from ._collection import EmbeddingBagCollection

__all__ = ["EmbeddingBagCollection"]
