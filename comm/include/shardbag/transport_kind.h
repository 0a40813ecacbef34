#pragma once

namespace shardbag {

enum class TransportKind {
  automatic,  ///< NCCL if it is there and every rank has a GPU of its own, and else MPI.
  nccl,
  mpi,  ///< On a GPU, messages pass through pinned host memory.
};

}  // namespace shardbag
