#include "runtime/size_exchange.h"

namespace shardbag {

SizeExchange::SizeExchange(const Context& context)
    : context_(context),
      sent_(context.group.size()),
      received_(context.group.size()),
      sends_(context.group.size()),
      receives_(context.group.size()) {
  const int me = context.group.rank();
  for (int peer = 0; peer < context.group.size(); ++peer) {
    received_[peer].resize(context.model.shares_of(me).size());
    if (peer == me) continue;
    sent_[peer].resize(context.model.shares_of(peer).size());
    sends_[peer] = std::as_bytes(std::span(sent_[peer]));
    receives_[peer] = std::as_writable_bytes(std::span(received_[peer]));
  }
}

void SizeExchange::start(const MessageLayout* outgoing) {
  for (int peer = 0; outgoing != nullptr && peer < context_.group.size(); ++peer) {
    for (size_t k = 0; k < sent_[peer].size(); ++k) {
      const Segment& segment = outgoing->segments_of(peer)[k];
      sent_[peer][k] = {segment.size,
                        segment.weight_type ? static_cast<int32_t>(*segment.weight_type) : -1};
    }
  }
  context_.group.start_all_to_all(sends_, receives_);
}

void SizeExchange::lay_out(MessageLayout& incoming) const {
  const std::vector<Model::Share>& shares = context_.model.shares_of(context_.group.rank());
  incoming.clear();
  for (const std::vector<Entry>& entries : received_) {
    for (size_t k = 0; k < shares.size(); ++k) {
      Segment segment{shares[k], context_.model.features()[shares[k].feature].dim, entries[k].size,
                      entries[k].size.parts};
      if (entries[k].weight_type >= 0)
        segment.weight_type = static_cast<DType>(entries[k].weight_type);
      incoming.add(segment, true);
    }
    incoming.end_peer();
  }
}

}  // namespace shardbag
