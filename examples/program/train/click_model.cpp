#include "examples/program/train/click_model.h"

#include <numeric>

namespace shardbag::program {
namespace {

// Small beside what the first updates add, so that an id never seen in training does no harm.
constexpr float kStartRange = 0.01F;

std::span<float> span_of(const Matrix& matrix) {
  if (matrix.rows == 0) return {};
  return {matrix.data, static_cast<size_t>((matrix.rows - 1) * matrix.stride + matrix.columns)};
}

Buffer<int32_t> counting_offsets(Backend& backend, int64_t bags) {
  std::vector<int32_t> offsets(bags + 1);
  std::iota(offsets.begin(), offsets.end(), 0);
  return Buffer<int32_t>::holding(backend, offsets);
}

}  // namespace

/// The dense layers, and a batch's inputs and outputs on the device.
struct ClickModel::Dense {
  Backend& backend;
  const SampleShape shape;
  const DlrmShape dlrm_shape;
  int64_t max_samples;
  std::unique_ptr<DenseMath> math;
  Parameters parameters;

  int categories = static_cast<int>(shape.categories.size());
  /// Without numeric columns, the bottom MLP gets one zero and learns a constant.
  int width = greater(1, shape.numbers);
  Dlrm dlrm{backend, *math, parameters, dlrm_shape, width, categories, max_samples};
  Buffer<float> numbers = Buffer<float>::zeroed(backend, max_samples* width);
  Buffer<float> labels{backend, max_samples};
  Buffer<int64_t> ids{backend, max_samples* categories};
  Buffer<int32_t> offsets = counting_offsets(backend, max_samples* categories);
  Buffer<float> logits{backend, max_samples};
  Buffer<float> logit_gradients{backend, max_samples};
  Buffer<float> host_logits{backend, max_samples, Memory::pinned};
};

std::vector<TableSpec> ClickModel::tables_for(const SampleShape& shape,
                                              const ModelSettings& settings) {
  std::vector<TableSpec> tables;
  for (const std::string& name : shape.categories) {
    tables.push_back(
        {name, shape.rows, settings.dlrm.dim, settings.table_type, kStartRange, settings.cached});
  }
  return tables;
}

ClickModel::ClickModel(Group& group, const SampleShape& shape, const ModelSettings& settings,
                       int64_t max_samples)
    : backend_(make_backend(group, settings.embeddings.device, settings.embeddings.gpu,
                            settings.embeddings.threads)),
      scope_(*backend_, {}),
      dense_learning_rate_(settings.dense_learning_rate) {
  const Options& options = settings.embeddings;
  group.together([&] {
    auto math = options.device == Device::cuda ? make_cuda_math(*backend_)
                                               : make_cpu_math(threads_for(group, options.threads));
    dense_.reset(new Dense{
        *backend_, shape, settings.dlrm, max_samples, std::move(math), {*backend_, options.seed}});
    dense_->parameters.place();
  });
  std::vector<FeatureSpec> features;
  for (const std::string& name : shape.categories) features.push_back({name, name});
  embeddings_ =
      std::make_unique<Embeddings>(MPI_COMM_WORLD, tables_for(shape, settings), features, options);
  transport_ = make_transport(group, *backend_, options.transport);
  const std::span<float> gradients = dense_->parameters.gradients();
  group.together([&] { transport_->reserve(static_cast<int64_t>(gradients.size_bytes())); });
  transport_->all_reduce(gradients);  // NCCL connects for this size now, and not mid-step.
  transport_->wait();
}

ClickModel::~ClickModel() = default;

template <class T>
void ClickModel::upload(T* to, const std::vector<T>& from) {
  backend_->copy(to, from.data(), static_cast<int64_t>(std::span(from).size_bytes()));
}

void ClickModel::prefetch(const Samples& samples, Purpose purpose) {
  int64_t ids = 0;
  for (const std::vector<int64_t>& column : samples.ids) {
    upload(dense_->ids.data() + std::exchange(ids, ids + std::ssize(column)), column);
  }
  embeddings_->prefetch({.samples = samples.count(),
                         .indices = {dense_->ids.data(), ids, DType::int64},
                         .offsets = {dense_->offsets.data(), ids + 1, DType::int32}},
                        purpose);
}

std::span<const float> ClickModel::download_logits(int64_t samples) {
  backend_->copy(dense_->host_logits.data(), dense_->logits.data(), samples * size_of(DType::fp32));
  transport_->wait();
  return dense_->host_logits.span().first(samples);
}

void ClickModel::forward(const Samples& samples) {
  Dense& dense = *dense_;
  const int64_t count = samples.count();
  const Matrix vectors = dense.dlrm.embeddings(count);
  embeddings_->start_forward({.pooled = span_of(vectors), .pooled_stride = vectors.stride});
  upload(dense.numbers.data(), samples.numbers);
  embeddings_->poll();
  if (count > 0) dense.dlrm.forward_bottom({dense.numbers.data(), count, dense.width});
  embeddings_->finish_forward();
  if (count > 0) dense.dlrm.forward_top({dense.logits.data(), count, 1});
}

std::span<const float> ClickModel::train(const Samples& samples) {
  Dense& dense = *dense_;
  const int64_t count = samples.count();
  upload(dense.labels.data(), samples.labels);
  forward(samples);

  if (count > 0) {
    const Matrix numbers{dense.numbers.data(), count, dense.width};
    const Matrix logit_gradients{dense.logit_gradients.data(), count, 1};
    // Gradients are summed over ranks, so each sample has its share of the global mean.
    dense.math->apply(LogLossGradient{logit_gradients, dense.logits.data(), dense.labels.data(),
                                      1 / static_cast<float>(samples.global_count)});
    dense.dlrm.backward(numbers, logit_gradients);
  } else {
    const std::span<float> gradients = dense.parameters.gradients();
    backend_->zero(gradients.data(), static_cast<int64_t>(gradients.size_bytes()));
  }

  const Matrix gradients = dense.dlrm.embedding_gradients(count);
  embeddings_->backward({.pooled = span_of(gradients), .pooled_stride = gradients.stride});
  embeddings_->wait();
  dense.parameters.update(*transport_, *dense.math, dense_learning_rate_);
  return download_logits(count);
}

std::span<const float> ClickModel::predict(const Samples& samples) {
  forward(samples);
  embeddings_->wait();
  return download_logits(samples.count());
}

}  // namespace shardbag::program
