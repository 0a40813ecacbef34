#include "examples/program/data/shuffle_buffer.h"

#include "kernels/random.h"
#include "kernels/require.h"

namespace shardbag::program {

void ShuffleBuffer::put(const Record& record) {
  if (held_ == std::ssize(slots_)) slots_.emplace_back();
  Slot& slot = slots_[held_++];
  bytes_ += std::ssize(record.text) - std::ssize(slot.text);
  if (bytes_ > kMaxBytes) {
    throw InputError(fmt::format("{} records have over {} of text; lower --shuffle-buffer", held_,
                                 format_bytes(kMaxBytes)));
  }
  // Reusing the slot's memory would in time make every slot as large as the longest record.
  std::string(record.text).swap(slot.text);
  slot.file = record.file;
  slot.line = record.line;
}

Record ShuffleBuffer::take() {
  const uint64_t pick = mix(key_, given_++) % static_cast<uint64_t>(held_);
  Slot& slot = slots_[--held_];
  std::swap(slot, slots_[pick]);
  return {slot.text, slot.file, slot.line};
}

double ShuffleBuffer::fraction_given() const {
  return static_cast<double>(given_) / static_cast<double>(greater<int64_t>(given_ + held_, 1));
}

}  // namespace shardbag::program
