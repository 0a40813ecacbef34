#pragma once

#include "runtime/step.h"

namespace shardbag {

/// The steps that are under way: prefetched ones in order, and one that awaits its backward pass.
/// All ranks make the same calls, so they take the same steps from their idle ones.
class Pipeline {
 public:
  Pipeline(const Context& context, TableStore& tables);

  void prefetch(const Batch& batch, Purpose purpose);
  void look_up(const Batch& batch, Purpose purpose, const Outputs& outputs);
  void start_prefetched(const Outputs& outputs);
  /// Every other call begins with this.
  void finish_started();
  void backward(const Gradients& gradients, const UpdateRule& rule);
  void finish_exchanges();

  /// Evaluation has a choice of its own, so that it cannot change training's bits.
  RouteChooser& routes(Purpose purpose) {
    return purpose == Purpose::training ? training_routes_ : evaluation_routes_;
  }

 private:
  void add_step();
  Step& idle_step(Call call);
  void drop_pending();

  const Context& context_;
  TableStore& tables_;
  Census census_;
  RouteChooser training_routes_{context_};
  RouteChooser evaluation_routes_{context_};
  std::vector<std::unique_ptr<Step>> steps_;
  std::vector<Step*> idle_;
  std::vector<Step*> prefetched_;
  Step* started_ = nullptr;
  Step* pending_ = nullptr;
};

}  // namespace shardbag
