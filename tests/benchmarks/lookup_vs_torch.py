"""Time Shardbag's CPU lookup beside PyTorch's embedding_bag on the tbe workload.

Both sides get the same weights, ids and threads, in one process, and take turns. Shardbag's
time includes checking and routing the ids. PyTorch gets all tables merged into one and called
once, with the ids already shifted.
"""

import argparse
import ctypes
import statistics
import time
from collections.abc import Callable

import torch

BATCHES = 8


def address(tensor: torch.Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


def milliseconds(call: Callable[[int], torch.Tensor], batch: int) -> float:
    start = time.perf_counter()
    call(batch)
    return (time.perf_counter() - start) * 1e3


class Contest:
    def __init__(self, library: ctypes.CDLL, threads: int) -> None:
        torch.set_num_threads(threads)
        shape = torch.zeros(5, dtype=torch.int64)
        self.library = library
        self.bridge = ctypes.c_void_p(library.open_bridge(threads, address(shape)))
        self.tables, self.rows, self.dim, self.samples, self.bag = shape.tolist()
        self.weights = torch.empty(self.tables * self.rows, self.dim)
        library.read_tables(self.bridge, address(self.weights))
        self.offsets = torch.arange(self.tables * self.samples + 1) * self.bag
        self.out = torch.empty(self.samples, self.tables, self.dim)
        self.ids = torch.empty(BATCHES, self.tables, self.samples * self.bag, dtype=torch.int64)
        self.merged_ids = self.ids

    def draw(self, zipf: float) -> None:
        for batch in self.ids:
            self.library.draw_ids(self.bridge, ctypes.c_double(zipf), address(batch))
        self.merged_ids = (self.ids + torch.arange(self.tables)[:, None] * self.rows).flatten(1)

    def ours(self, batch: int) -> torch.Tensor:
        arrays = self.ids[batch], self.offsets, self.out
        self.library.look_up(self.bridge, *map(address, arrays))
        return self.out

    def theirs(self, batch: int) -> torch.Tensor:
        return torch.nn.functional.embedding_bag(
            self.merged_ids[batch], self.weights, self.offsets, mode="sum", include_last_offset=True
        )

    def run(self, rounds: int) -> str:
        for batch in range(BATCHES):
            expected = self.theirs(batch).view(self.tables, self.samples, self.dim)
            torch.testing.assert_close(self.ours(batch), expected.transpose(0, 1))
        times = [
            (milliseconds(self.ours, turn % BATCHES), milliseconds(self.theirs, turn % BATCHES))
            for turn in range(rounds)
        ]
        ours, theirs = (statistics.median(side) for side in zip(*times, strict=True))
        low, ratio, high = statistics.quantiles(peer / own for own, peer in times)
        return f"{ours:8.2f} {theirs:8.2f}  {ratio:.2f} ({low:.2f} to {high:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bridge", help="the path of liblookup_bridge.so")
    parser.add_argument("--rounds", type=int, default=80)
    arguments = parser.parse_args()
    library = ctypes.CDLL(arguments.bridge, ctypes.RTLD_GLOBAL)
    library.open_bridge.restype = ctypes.c_void_p
    library.start_mpi()
    print(f"ids      threads  ours/ms torch/ms  torch {torch.__version__} over ours (quartiles)")
    for threads in (1, 2):
        contest = Contest(library, threads)
        for name, zipf in (("uniform", 0.0), ("Zipf", 1.05)):
            contest.draw(zipf)
            print(f"{name:8} {threads:7} {contest.run(arguments.rounds)}", flush=True)
        library.close_bridge(contest.bridge)
    library.end_mpi()


if __name__ == "__main__":
    main()
