#pragma once

#include "runtime/c/status.h"
#include "shardbag/embeddings.h"

struct shardbag_embeddings {
  shardbag::Embeddings instance;
  std::string plan_json = shardbag::plan_to_json(instance.plan());
};

namespace shardbag::c {

/// Runs the body of a C function that takes an instance.
template <class Body>
shardbag_status with_instance(shardbag_embeddings* embeddings, Body body) noexcept {
  return status_of([&] { body(not_null(embeddings, "embeddings")->instance); });
}

}  // namespace shardbag::c
