#include "runtime/message_layout.h"

namespace shardbag {

Bags Segment::bags_in(const std::byte* messages) const {
  return {
      .ids = Ints(messages + ids_at(), share.id_type),
      .offsets = has_offsets() ? Ints(messages + start.id_bytes, DType::int32) : Ints::counting(),
      .weights = weight_type ? Weights{messages + weights_at(), *weight_type} : Weights{},
      .count = bags,
      .id_count = size.ids};
}

void MessageLayout::clear() {
  segments_.clear();
  first_segments_.assign(1, 0);
  starts_.assign(1, {});
  total_ = {};
  vector_floats_ = 0;
}

void MessageLayout::add(Segment segment, bool travels) {
  segment.start = total_;
  const int64_t floats = travels || segment.is_distinct ? segment.bags * segment.dim : 0;
  total_ += {segment.size.ids, segment.bags, segment.end() - total_.id_bytes,
             round_up(floats, kVectorAlignment), segment.weight_type ? segment.size.ids : 0};
  if (travels) vector_floats_ += floats;
  segments_.push_back(segment);
}

void MessageLayout::end_peer() {
  first_segments_.push_back(segments_.size());
  starts_.push_back(total_);
}

std::span<const Segment> MessageLayout::segments_of(int peer) const {
  return std::span(segments_).subspan(first_segments_[peer],
                                      first_segments_[peer + 1] - first_segments_[peer]);
}

}  // namespace shardbag
