// Requester and owner lay a message out with this same code, from the same sizes.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "kernels/jobs.h"
#include "kernels/routing.h"
#include "runtime/load.h"
#include "runtime/model.h"

namespace shardbag {

/// Vectors start on multiples of this many floats, for 16-byte loads.
inline constexpr int64_t kVectorAlignment = 4;

/// Replies of different widths share one buffer, so a reply's "row" is its offset in these units.
constexpr int reply_unit(int dim) {
  return dim % kVectorAlignment == 0 ? kVectorAlignment : 1;
}

/// One share within a buffer of messages: its offsets, then its ids, then its weights.
struct Segment {
  Model::Share share{};
  int dim = 0;
  ShareSize size{};
  int64_t bags = 0;  ///< Its parts, or all of the feature's bags if it stays on its rank.
  std::optional<DType> weight_type{};
  bool is_distinct = false;  ///< It asks for rows. Only the requester knows.
  Load start{};              ///< The total of the segments before it.

  /// Where each bag has one id, as with one-hot features, no offsets are sent.
  [[nodiscard]] bool has_offsets() const { return bags != size.ids || bags != size.parts; }

  [[nodiscard]] int64_t ids_at() const {
    return start.id_bytes + padded(has_offsets() ? bags + 1 : 0, DType::int32);
  }
  [[nodiscard]] int64_t weights_at() const { return ids_at() + padded(size.ids, share.id_type); }
  [[nodiscard]] int64_t end() const {
    return weights_at() + (weight_type ? padded(size.ids, *weight_type) : 0);
  }

  [[nodiscard]] Bags bags_in(const std::byte* messages) const;

 private:
  static int64_t padded(int64_t count, DType type) { return round_up(count * size_of(type), 8); }
};

/// The segments of all peers, in rank order.
class MessageLayout {
 public:
  void clear();
  /// Appends to the current peer. Its vectors take room only if they travel, or are rows.
  void add(Segment segment, bool travels);
  void end_peer();

  [[nodiscard]] std::span<const Segment> segments_of(int peer) const;
  [[nodiscard]] const Load& start_of(int peer) const { return starts_[peer]; }
  [[nodiscard]] Load load_of(int peer) const { return starts_[peer + 1] - starts_[peer]; }
  [[nodiscard]] const Load& total() const { return total_; }
  /// Those that travel, without the padding between segments.
  [[nodiscard]] int64_t vector_floats() const { return vector_floats_; }

 private:
  std::vector<Segment> segments_;
  std::vector<size_t> first_segments_;
  std::vector<Load> starts_;
  Load total_;
  int64_t vector_floats_ = 0;
};

/// One side's messages of one kind: a field of `Load` says how they divide a buffer.
struct Messages {
  const MessageLayout& layout;
  int64_t Load::*extent;
  std::byte* buffer;
  int64_t unit_bytes;

  [[nodiscard]] std::span<std::byte> of(int peer) const {
    return {buffer + layout.start_of(peer).*extent * unit_bytes,
            static_cast<size_t>(layout.load_of(peer).*extent * unit_bytes)};
  }
};

template <class T>
Messages messages_in(T* buffer, const MessageLayout& layout, int64_t Load::*extent) {
  return {layout, extent, reinterpret_cast<std::byte*>(buffer), sizeof(T)};
}

}  // namespace shardbag
