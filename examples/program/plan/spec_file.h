#pragma once

#include "shardbag/traffic_planner.h"
#include "sharding/json_input.h"

namespace shardbag::program {

PlanRequest read_spec(const JsonInput& root, int ranks);
inline PlanRequest read_spec(const std::string& file, int ranks) {
  return read_spec(JsonInput::read(file), ranks);
}

/// A line for each key that is not read. A spec may hold more, but it may be a misspelling.
std::string unknown_key_notes(const JsonInput& root);

}  // namespace shardbag::program
