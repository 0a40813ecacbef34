#pragma once

#include "runtime/owner.h"
#include "runtime/requester.h"
#include "runtime/size_exchange.h"

namespace shardbag {

/// One batch's way through all ranks, with the buffers for it:
///
///     check, count → sizes → pack → ids → look up → replies → add up
///     pack gradients → gradients → update
class Step {
 public:
  Step(const Context& context, TableStore& tables);

  /// Allocates for a start, without communicating.
  void reserve(const Capacity& capacity);

  void forward(Call call, const Batch& batch, const Outputs& outputs);
  void backward(const Gradients& gradients, const UpdateRule& rule);

 private:
  /// Returns whether every rank has room. If not, they have all just made some.
  bool exchange_sizes(Call call, const Batch& batch, const Outputs& outputs);
  void grow(const Load& sent, const Load& served);
  /// Runs a check of this rank's input, and returns its failure with the rank's number in it.
  template <class Check>
  std::exception_ptr check_input(Check check);

  template <class ToPeer, class FromPeer>
  void exchange(const Messages& out, const Messages& in, ToPeer to, FromPeer from);
  void exchange(const Messages& out, const Messages& in);

  const Context& context_;
  Census census_;
  SizeExchange sizes_;
  Requester requester_;
  Owner owner_;
  bool awaits_backward_ = false;
  std::vector<std::span<const std::byte>> sends_;
  std::vector<std::span<std::byte>> receives_;
};

}  // namespace shardbag
