#pragma once

#include "comm/group.h"
#include "runtime/load.h"

namespace shardbag {

enum class Call { forward, backward, lookup };

/// The one all-reduce of a call. From it every rank learns whether any rank has failed, is in
/// another call, or has buffers too small for what the others are about to send it.
class Census {
 public:
  explicit Census(Group& group);

  void begin(Call call);
  /// Senders add what they have for an owner, and the owner takes its capacity off.
  void add_load(int owner, const Load& load);
  void ask_to_grow() { ++counts_[kGrowing]; }
  void ask_for_weight_gradients() { ++of_rank(group_.rank())[kWantsWeightGradients]; }

  /// Collective. Throws if the ranks are in different calls.
  void take(bool failed);

  [[nodiscard]] bool any_failed() const { return counts_[kFailed] > 0; }
  [[nodiscard]] bool any_must_grow() const;
  [[nodiscard]] Load load_of(int owner) const;
  [[nodiscard]] bool wants_weight_gradients(int rank) const {
    return counts_[first_of(rank) + kWantsWeightGradients] > 0;
  }

 private:
  static constexpr size_t kCalls = 3;
  enum : size_t { kFailed = kCalls, kGrowing, kFirstRank };
  enum : size_t { kWantsWeightGradients = Load::kFields.size(), kPerRank };

  static size_t first_of(int rank) { return kFirstRank + rank * kPerRank; }
  int64_t* of_rank(int rank) { return &counts_[first_of(rank)]; }

  Group& group_;
  Call call_ = Call::forward;
  std::vector<int64_t> counts_;
};

}  // namespace shardbag
