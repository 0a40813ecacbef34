#pragma once

#include "runtime/context.h"
#include "runtime/message_layout.h"

namespace shardbag {

/// Tells each owner the sizes of the shares that are coming, and nothing about other tables.
class SizeExchange {
 public:
  explicit SizeExchange(const Context& context);

  /// The census finishes it. Without a layout it sends stale sizes, and the census then shows that
  /// they are not to be used.
  void start(const MessageLayout* outgoing);

  /// Lays out what the other ranks will send. This rank's own segments are left empty.
  void lay_out(MessageLayout& incoming) const;

 private:
  struct Entry {
    ShareSize size;
    int32_t weight_type;  ///< A `DType`, or -1.
  };

  const Context& context_;
  std::vector<std::vector<Entry>> sent_;
  std::vector<std::vector<Entry>> received_;
  std::vector<std::span<const std::byte>> sends_;
  std::vector<std::span<std::byte>> receives_;
};

}  // namespace shardbag
