#pragma once

#include "examples/program/data/samples.h"
#include "examples/program/train/dlrm.h"
#include "shardbag/embeddings.h"

namespace shardbag::program {

struct ModelSettings {
  Options embeddings;
  DType table_type = DType::fp32;
  DlrmShape dlrm;
  float dense_learning_rate = 0.05F;
};

/// Sharded embeddings under data-parallel dense layers. Its calls are collective. They return
/// this rank's logits, which last until the next call.
class ClickModel {
 public:
  static std::vector<TableSpec> tables_for(const SampleShape& shape, const ModelSettings& settings);

  ClickModel(Group& group, const SampleShape& shape, const ModelSettings& settings,
             int64_t max_samples);
  ClickModel(const ClickModel&) = delete;
  ClickModel& operator=(const ClickModel&) = delete;
  ~ClickModel();

  /// Takes one step on the mean loss of the global batch. The logits are from before it.
  std::span<const float> train(const Samples& samples);
  std::span<const float> predict(const Samples& samples);

  [[nodiscard]] const Embeddings& embeddings() const { return *embeddings_; }

 private:
  struct Dense;

  Batch upload(const Samples& samples);
  std::span<const float> download_logits(int64_t samples);

  std::unique_ptr<Backend> backend_;
  Backend::Scope scope_;
  std::unique_ptr<Dense> dense_;
  float dense_learning_rate_;
  // These come last and so end first: after a failure, freeing memory would wait for their
  // transfers. All work is on one stream, which orders the two communicators.
  std::unique_ptr<Embeddings> embeddings_;
  std::unique_ptr<Transport> transport_;
};

}  // namespace shardbag::program
