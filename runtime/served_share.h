#pragma once

#include "kernels/jobs.h"

namespace shardbag {

/// The bags that one rank has asked this rank for, of one feature.
struct ServedShare {
  int table;
  int peer;
  size_t index;  ///< Among this rank's shares.
  Bags bags;
};

}  // namespace shardbag
