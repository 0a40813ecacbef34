#pragma once

#include "comm/transport.h"
#include "runtime/model.h"
#include "runtime/stages.h"

namespace shardbag {

/// What all parts of one `Embeddings` share.
struct Context {
  Group& group;
  Backend& backend;
  Transport& transport;
  const Model& model;
  const Options& options;
  Stats& stats;
  Stages& stages;
  Workload& scratch;  ///< The most that the back end has had room for, over all steps.
};

}  // namespace shardbag
