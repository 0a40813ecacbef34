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
  void load_rows(bool trains) { tables_.cache().load(slots_, trains); }
  /// `own` says where this rank's own shares go, in their order.
  void look_up(std::span<const GatherJob> own);
  /// Returns a job for each served share, and finds the wanted weight gradients.
  std::span<const GradientJob> take_gradients(std::span<const GradientJob> own,
                                              const Census& census);
  void update(const UpdateRule& rule);

  [[nodiscard]] std::span<const ServedShare> served() const { return served_; }
  /// The messages that hold a peer's ids. This rank's own are its requester's.
  [[nodiscard]] Messages ids_from(int peer) const {
    return peer == context_.group.rank() ? *own_ids_ : ids();
  }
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
  std::optional<Messages> own_ids_;
  Load capacity_;
  Buffer<std::byte> ids_;
  Buffer<float> vectors_;
  Buffer<float> weight_gradients_;
  BatchSlots slots_;
  /// By table, then by feature, then by peer: a global batch's order.
  std::vector<ServedShare> served_;
  std::vector<GatherJob> gather_jobs_;
  std::vector<GradientJob> gradient_jobs_;
};

}  // namespace shardbag
