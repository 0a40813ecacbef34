#include "runtime/stages.h"

namespace shardbag {
namespace {

constexpr std::array kNames{"count_ids",
                            "exchange_sizes",
                            "pack_ids",
                            "exchange_ids",
                            "load_cache",
                            "look_up",
                            "exchange_vectors",
                            "combine",
                            "pack_gradients",
                            "exchange_gradients",
                            "update",
                            "save",
                            "load"};

}  // namespace

Stages::Range::Range(Backend& backend, Stage stage) : backend_(backend) {
  backend.begin_range(kNames[static_cast<size_t>(stage)]);
}

void Stages::finish(Stage stage, std::chrono::steady_clock::time_point begin) {
  if (options_.wait_after_stages) transport_.wait();
  const auto end = std::chrono::steady_clock::now();
  StageTime& time = times_[static_cast<size_t>(stage)];
  ++time.calls;
  time.seconds += Seconds(end - begin).count();
  if (options_.on_stage) options_.on_stage({kNames[static_cast<size_t>(stage)], begin, end});
}

std::vector<StageTime> Stages::times() const {
  static_assert(kNames.size() == std::tuple_size_v<decltype(times_)>);
  std::vector<StageTime> times(times_.begin(), times_.end());
  for (size_t stage = 0; stage < times.size(); ++stage) times[stage].name = kNames[stage];
  return times;
}

}  // namespace shardbag
