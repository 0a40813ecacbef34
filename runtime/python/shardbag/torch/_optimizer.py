import warnings
import weakref
from collections.abc import Callable
from typing import Any

import torch

from ._autograd import Trainer


class FusedOptimizer(torch.optim.Optimizer):
    """Shows the tables' learning rate to PyTorch's schedulers. Updates happen in `backward()`."""

    def __init__(self, anchor: torch.nn.Parameter, trainer: Trainer) -> None:
        super().__init__([anchor], {"lr": trainer.embeddings.options.optimizer.learning_rate})
        self._trainer = trainer
        self._watched: torch.Tensor | None = None
        self.register_state_dict_pre_hook(lambda _: _warn_of_state(trainer))

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Applies the gradients that have been held back, if there are any."""
        loss = None if closure is None else closure()
        self._trainer.update(self._learning_rate())
        return loss

    def _learning_rate(self) -> float:
        return float(self.param_groups[0]["lr"])

    def _watch(self, anchor: torch.Tensor) -> None:
        """The anchor gets its gradient once in a backward pass, after all lookups have theirs."""
        if anchor is self._watched:
            return
        self._watched = anchor
        # A cycle would leave the tables to the garbage collector, whose timing differs by rank.
        reference = weakref.ref(self)

        def end_pass(_: torch.Tensor) -> None:
            if optimizer := reference():
                optimizer._trainer.end_pass(optimizer._learning_rate())

        anchor.register_post_accumulate_grad_hook(end_pass)


def _warn_of_state(trainer: Trainer) -> None:
    if trainer.embeddings.options.optimizer.kind != "sgd":
        warnings.warn(
            "this holds only the learning rate; the collection's save() keeps all state",
            stacklevel=4,
        )
