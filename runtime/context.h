#pragma once

#include "comm/transport.h"
#include "runtime/model.h"

namespace shardbag {

/// What all parts of one `Embeddings` share.
struct Context {
  Group& group;
  Backend& backend;
  Transport& transport;
  const Model& model;
  const Options& options;
  Stats& stats;
};

}  // namespace shardbag
