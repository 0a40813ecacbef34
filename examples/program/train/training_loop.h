#pragma once

#include "examples/program/checkpoint/checkpointer.h"
#include "examples/program/train/trace.h"

namespace shardbag::program {

/// Trains any model on any source. Its calls are collective.
struct TrainingLoop {
  Group& group;
  ClickModel& model;
  BatchSlice slice;
  Checkpointer& checkpointer;
  Trace* trace;  ///< May be null.
  RunState state;

  /// Goes on from `state` until that many epochs are done, and returns the samples a second.
  double train(SampleSource& source, int epochs);
  Metrics evaluate(SampleSource& source);

 private:
  /// Returns whether a checkpoint is due.
  bool step(const Samples& samples);
  void save(const Samples& last);
  void require_finite(double loss) const;
};

}  // namespace shardbag::program
