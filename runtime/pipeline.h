#pragma once

#include "runtime/step.h"

namespace shardbag {

/// The steps that are under way: prefetched ones in order, and one that awaits its backward pass.
/// All ranks make the same calls, so they take the same steps from their idle ones.
class Pipeline {
 public:
  Pipeline(const Context& context, TableStore& tables);

  void prefetch(const Batch& batch);
  /// `call` is `forward` or `lookup`.
  void look_up(Call call, const Batch& batch, const Outputs& outputs);
  /// `call` is `forward_prefetched` or `lookup_prefetched`.
  void look_up_prefetched(Call call, const Outputs& outputs);
  void backward(const Gradients& gradients, const UpdateRule& rule);

 private:
  void add_step();
  Step& idle_step(Call call);
  void drop_pending();

  const Context& context_;
  TableStore& tables_;
  Census census_;
  std::vector<std::unique_ptr<Step>> steps_;
  std::vector<Step*> idle_;
  std::vector<Step*> prefetched_;
  Step* pending_ = nullptr;
};

}  // namespace shardbag
