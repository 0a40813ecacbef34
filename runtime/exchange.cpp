#include "runtime/exchange.h"

namespace shardbag {

Exchange::Exchange(const Context& context)
    : context_(context),
      sends_(context.group.size()),
      receives_(context.group.size()),
      narrowed_out_(context.backend),
      narrowed_in_(context.backend),
      transfer_(context.transport.make_transfer()) {}

void Exchange::reserve(const Load& sent, const Load& served) {
  if (context_.group.size() == 1) return;
  for (const Load& load : {sent, served}) {
    transfer_->reserve(
        greater(load.id_bytes, greater(load.floats, load.weights) * size_of(DType::fp32)));
    if (context_.options.wire_type == DType::fp32) continue;
    narrowed_out_.reserve(load.floats);
    narrowed_in_.reserve(load.floats);
  }
}

void Exchange::start(const Messages& out, const Messages& in) {
  const auto everyone = [](int /*peer*/) { return true; };
  start(out, in, everyone, everyone);
}

Messages Exchange::narrowed_view(const Messages& floats, const Buffer<uint16_t>& narrowed) {
  return messages_in(narrowed.data(), floats.layout, floats.extent);
}

void Exchange::convert_remote(const Messages& floats, const Buffer<uint16_t>& narrowed,
                              bool narrows) {
  const int me = context_.group.rank();
  for (const auto& [first_peer, end_peer] : {std::pair(0, me), {me + 1, context_.group.size()}}) {
    const int64_t first = floats.layout.start_of(first_peer).floats;
    context_.backend.convert({reinterpret_cast<float*>(floats.buffer) + first,
                              narrowed.data() + first, context_.options.wire_type,
                              floats.layout.start_of(end_peer).floats - first, narrows});
  }
}

void Exchange::start_vectors(const Messages& out, const Messages& in) {
  if (context_.options.wire_type == DType::fp32 || context_.group.size() == 1)
    return start(out, in);
  convert_remote(out, narrowed_out_, true);
  start(narrowed_view(out, narrowed_out_), narrowed_view(in, narrowed_in_));
  to_widen_.emplace(in);
}

void Exchange::finish() {
  transfer_->finish();
  if (to_widen_) convert_remote(*to_widen_, narrowed_in_, false);
  to_widen_.reset();
}

}  // namespace shardbag
