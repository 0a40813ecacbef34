#pragma once

#include "examples/program/data/samples.h"
#include "examples/program/train/dlrm.h"
#include "shardbag/embeddings.h"

namespace shardbag::program {

struct ModelSettings {
  Options embeddings;
  DType table_type = DType::fp32;
  bool cached = false;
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

  /// Samples are prefetched first, and then trained on or predicted in the same order. They must
  /// stay as they are until then.
  void prefetch(const Samples& samples, Purpose purpose);
  /// Takes one step on the mean loss of the global batch. The logits are from before it.
  std::span<const float> train(const Samples& samples);
  std::span<const float> predict(const Samples& samples);

  [[nodiscard]] Embeddings& embeddings() const { return *embeddings_; }

 private:
  struct Dense;

  template <class T>
  void upload(T* to, const std::vector<T>& from);
  void forward(const Samples& samples);
  std::span<const float> download_logits(int64_t samples);

  std::unique_ptr<Backend> backend_;
  Backend::Scope scope_;
  std::unique_ptr<Dense> dense_;
  float dense_learning_rate_;
  // These come last and so end first: after a failure, freeing memory would wait for their
  // transfers. For the same reason, only one of their communicators has work at a time.
  std::unique_ptr<Embeddings> embeddings_;
  std::unique_ptr<Transport> transport_;
};

}  // namespace shardbag::program
