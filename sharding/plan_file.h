#pragma once

#include "shardbag/plan.h"
#include "sharding/json_input.h"

namespace shardbag {

/// For a plan that is part of another file.
Plan plan_from(const JsonInput& root);

}  // namespace shardbag
