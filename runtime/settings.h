#pragma once

#include "comm/group.h"
#include "runtime/model.h"

namespace shardbag {

void validate_optimizer(const Optimizer& optimizer);

/// Collective. Checks the arguments on every rank, and that all ranks gave the same ones.
Model agree_on_model(Group& group, const std::vector<TableSpec>& tables,
                     const std::vector<FeatureSpec>& features, const Options& options);

}  // namespace shardbag
