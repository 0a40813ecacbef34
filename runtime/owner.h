#pragma once

#include "runtime/census.h"
#include "runtime/context.h"
#include "runtime/message_layout.h"
#include "runtime/table_store.h"

namespace shardbag {

/// This rank's side of a step for its rows: it looks them up for all ranks, and updates them.
class Owner {
 public:
  Owner(const Context& context, TableStore& tables);

  [[nodiscard]] const Load& capacity() const { return capacity_; }
  void reserve(const Load& capacity);
  [[nodiscard]] MessageLayout& layout() { return layout_; }

  /// Once the ids have been laid out; they are not read yet. `own` is this rank's own share of its
  /// batch.
  void take_ids(const Messages& own);
  [[nodiscard]] bool uses_cache() const { return tables_.cache().is_in_use(); }
  void prefetch_rows() { tables_.cache().prefetch(slots_); }
  /// `own` says where this rank's own shares go, in their order.
  void look_up(std::span<const GatherJob> own, bool trains);
  /// Finds the wanted weight gradients first, since they need the rows as they were.
  void update(std::span<const GradientJob> own, const Census& census, const UpdateRule& rule);

  [[nodiscard]] Messages ids() const { return messages_in(ids_.data(), layout_, &Load::id_bytes); }
  /// The replies, and later the gradients.
  [[nodiscard]] Messages vectors() const {
    return messages_in(vectors_.data(), layout_, &Load::floats);
  }
  [[nodiscard]] Messages weight_gradients() const {
    return messages_in(weight_gradients_.data(), layout_, &Load::weights);
  }

 private:
  const Context& context_;
  TableStore& tables_;
  MessageLayout layout_;
  Load capacity_;
  Buffer<std::byte> ids_;
  Buffer<float> vectors_;
  Buffer<float> weight_gradients_;
  BatchSlots slots_;
  std::vector<ServedShare>
      served_;  ///< By table, then by feature, then by peer: a global batch's order.
  std::vector<GatherJob> gather_jobs_;
  std::vector<GradientJob> gradient_jobs_;
};

}  // namespace shardbag
