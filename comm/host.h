#pragma once

#include <sched.h>

#include <cstdint>
#include <span>

namespace shardbag {

/// Where one process runs.
struct Whereabouts {
  std::uint64_t machine;
  cpu_set_t cores;

  static Whereabouts of_this_process();
};

/// A rank's place among the ranks of its host.
struct HostPlace {
  int first_rank = 0;  ///< The same on the ranks of one host, and different elsewhere.
  int rank_on_host = 0;
  int cores = 1;  ///< Its part of the cores that it may run on, which other ranks may share.

  static HostPlace of(int rank, std::span<const Whereabouts> ranks);
};

}  // namespace shardbag
