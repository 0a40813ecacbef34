#include "runtime/census.h"

#include <algorithm>

#include <fmt/format.h>

namespace shardbag {

Census::Census(Group& group) : group_(group), counts_(first_of(group.size())) {}

void Census::begin(Call call) {
  call_ = call;
  std::fill(counts_.begin(), counts_.end(), 0);
  counts_[static_cast<size_t>(call)] = 1;
}

void Census::add_load(int owner, const Load& load) {
  int64_t* counts = of_rank(owner);
  for (const auto field : Load::kFields) *counts++ += load.*field;
}

Load Census::load_of(int owner) const {
  Load load;
  const int64_t* counts = &counts_[first_of(owner)];
  for (const auto field : Load::kFields) load.*field = *counts++;
  return load;
}

void Census::take(const std::exception_ptr& failure) {
  counts_[kFailed] = failure ? 1 : 0;
  group_.sum(counts_);
  if (counts_[static_cast<size_t>(call_)] == group_.size()) {
    group_.finish_all_to_all();
    if (counts_[kFailed] > 0) group_.share_failure(failure);
    return;
  }

  constexpr std::array<std::string_view, kCalls> kNames{
      "forward",           "backward", "lookup", "prefetch for training", "prefetch for evaluation",
      "forward_prefetched"};
  std::vector<std::string> calls;
  for (size_t call = 0; call < kCalls; ++call) {
    if (counts_[call] > 0)
      calls.push_back(fmt::format("{} called {}", counts_[call], kNames[call]));
  }
  group_.fail(fmt::format("the ranks are out of step: {}", fmt::join(calls, " and ")), true);
}

bool Census::any_wants_weight_gradients() const {
  for (int rank = 0; rank < group_.size(); ++rank) {
    if (wants_weight_gradients(rank)) return true;
  }
  return false;
}

bool Census::any_must_grow() const {
  for (int rank = 0; rank < group_.size(); ++rank) {
    if (!Load().holds(load_of(rank))) return true;
  }
  return counts_[kGrowing] > 0;
}

}  // namespace shardbag
