#pragma once

#include "shardbag/traffic_planner.h"

namespace shardbag::program {

PlanRequest read_spec(const std::string& file, int ranks);

}  // namespace shardbag::program
