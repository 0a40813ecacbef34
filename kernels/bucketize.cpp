#include "shardbag/bucketize.h"

#include "kernels/buffer.h"
#include "kernels/input_checks.h"
#include "kernels/names.h"
#include "kernels/require.h"

namespace shardbag {
namespace {

void check_output(const Backend& backend, const MutableArray& array, int64_t size,
                  std::string_view name) {
  require(array.size == size, "{} has {} entries, but needs {}", name, array.size, size);
  check_pointer(backend, array.data, size, array.type, name);
}

IntOutput int_output(const Backend& backend, const MutableArray& array, int64_t size,
                     std::string_view name) {
  check_output(backend, array, size, name);
  if (size == 0) return {};
  require(is_integer(array.type), "{} must be int32 or int64, not {}", name, name_of(array.type));
  return {array.data, array.type};
}

BucketOutputs checked_outputs(const Backend& backend, const BucketizeInput& input,
                              const BucketizeOutput& output, int64_t length_count) {
  const int64_t ids = input.indices.size;
  const auto optional = [&](const MutableArray& array, std::string_view name) {
    return int_output(backend, array, array.size == 0 ? 0 : ids, name);
  };
  BucketOutputs outputs{.lengths = int_output(backend, output.lengths, length_count, "lengths"),
                        .ids = int_output(backend, output.indices, ids, "the output indices"),
                        .positions = optional(output.positions, "positions"),
                        .permutation = optional(output.permutation, "permutation")};
  require(ids == 0 || output.indices.type == input.indices.type,
          "the output indices must be {}, like the input", name_of(input.indices.type));
  if (output.sample_weights.size != 0) {
    check_output(backend, output.sample_weights, input.sample_weights.size,
                 "the output sample_weights");
    require(output.sample_weights.type == input.sample_weights.type,
            "the output sample_weights must be {}, like the input",
            name_of(input.sample_weights.type));
    outputs.weights = output.sample_weights.data;
  }
  return outputs;
}

}  // namespace

Boundaries uniform_boundaries(int64_t block_size, int buckets) {
  require(block_size > 0 && buckets > 0 && block_size <= INT64_MAX / buckets,
          "cannot make {} buckets of {} ids each", buckets, block_size);
  Boundaries boundaries(static_cast<size_t>(buckets) + 1);
  for (int64_t j = 0; j <= buckets; ++j) boundaries[j] = j * block_size;
  return boundaries;
}

struct Bucketizer::State {
  BucketizeOptions options;
  std::unique_ptr<Backend> backend = options.device == Device::cuda
                                         ? make_cuda_backend(options.gpu)
                                         : make_cpu_backend(options.threads);
  Buffer<int64_t> boundaries{*backend};
  Buffer<BatchReport> report{*backend, 1, Memory::pinned};
  std::vector<FeatureBuckets> features{};
  std::vector<int64_t> id_limits{};
};

Bucketizer::Bucketizer(const std::vector<Boundaries>& features, const BucketizeOptions& options) {
  require(!features.empty() && features[0].size() >= 2,
          "bucketize needs at least one feature and one bucket");
  const auto buckets = static_cast<int32_t>(features[0].size() - 1);
  Boundaries all;
  for (size_t f = 0; f < features.size(); ++f) {
    check_boundaries(features[f], buckets, fmt::format("feature {}", f));
    require(features[f].back() > 0, "every bucket of feature {} is empty", f);
    all.insert(all.end(), features[f].begin(), features[f].end());
  }

  state_.reset(new State{options});
  const Backend::Scope scope(*state_->backend, {});
  state_->boundaries = Buffer<int64_t>::holding(*state_->backend, all);
  for (int64_t f = 0; f < std::ssize(features); ++f) {
    state_->features.push_back(
        {.boundaries = state_->boundaries.data() + f * (buckets + 1), .buckets = buckets});
    state_->id_limits.push_back(features[f].back());
  }
}

Bucketizer::Bucketizer(Bucketizer&& other) noexcept = default;
Bucketizer& Bucketizer::operator=(Bucketizer&& other) noexcept = default;
Bucketizer::~Bucketizer() = default;

BucketizeResult Bucketizer::run(const BucketizeInput& input, const BucketizeOutput& output,
                                Stream stream) {
  Backend& backend = *state_->backend;
  std::vector<FeatureBuckets>& features = state_->features;
  const OnBadId rule = state_->options.on_bad_id;
  const Backend::Scope scope(backend, stream);

  require(input.batch_sizes.size() == features.size(), "there are {} batch_sizes for {} features",
          input.batch_sizes.size(), features.size());
  int64_t bags = 0;
  for (size_t f = 0; f < features.size(); ++f) {
    const int64_t size = input.batch_sizes[f];
    require(size >= 0 && size <= kMaxIdsPerStep, "feature {} has a batch size of {}", f, size);
    features[f].first_bag = bags;
    features[f].bags = size;
    bags += size;
  }
  const IdBatch batch =
      make_id_batch(backend, input.indices, input.offsets, input.sample_weights, bags, rule);
  BucketOutputs outputs = checked_outputs(backend, input, output, bags * features[0].buckets);
  outputs.keep_ids = state_->options.keep_ids;

  backend.assign_buckets(batch, features, state_->report.data());
  backend.wait();
  const BatchReport report = *state_->report.data();
  check_offsets(backend, input.offsets, batch, report);
  if (rule == OnBadId::error && report.bad_ids > 0) {
    const BadId bad =
        locate_id(backend, input.indices, input.offsets, features, report.first_bad_id);
    throw InputError(fmt::format("feature {}, sample {}: id {} is outside its buckets, [0, {})",
                                 bad.feature, bad.sample, bad.id, state_->id_limits[bad.feature]));
  }
  backend.write_buckets(batch, features, outputs);
  return {batch.id_count - (rule == OnBadId::skip ? report.bad_ids : 0), report.bad_ids};
}

}  // namespace shardbag
