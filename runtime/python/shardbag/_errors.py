class Error(RuntimeError):
    """A failure while running, such as memory that ran out or a peer that did not answer."""

    on_every_rank: bool
    """If true, all ranks raised it from the same call, and so are still in step."""

    def __init__(self, message: str, on_every_rank: bool = False) -> None:
        super().__init__(message)
        self.on_every_rank = on_every_rank


class InputError(Error, ValueError):
    """A bad argument, batch or file. The call that raised it has changed no row."""
