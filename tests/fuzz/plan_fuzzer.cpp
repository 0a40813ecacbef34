#include "sharding/specs.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace shardbag;
  Plan plan;
  try {
    plan = plan_from_json({data, size});
    validate_plan(plan, {{"a", 10, 4}, {"b", INT64_MAX >> 10, 1}}, 2);
  } catch (const InputError&) {
  }
  if (plan_from_json(plan_to_json(plan)) != plan) std::abort();
  return 0;
}
