#include "shardbag/bucketize.h"

#include <mutex>

#include "runtime/python/native/arrays.h"
#include "runtime/python/native/value.h"

namespace shardbag::python {
namespace {

/// Takes the settings that the package's `Bucketizer` holds.
class BoundBucketizer {
 public:
  BoundBucketizer(nb::handle settings, nb::handle gpu)
      : BoundBucketizer(Value(settings, "Bucketizer"), Value(gpu, "Bucketizer.gpu")) {}

  /// Gives the outputs in the order of `BucketizeOutput`, and then the two counts.
  nb::tuple run(nb::handle indices, nb::handle offsets, nb::handle sample_weights,
                nb::handle batch_sizes, nb::handle positions, nb::handle permutation,
                nb::handle empty_like, nb::handle stream_address) {
    const Stream stream = read_stream(stream_address);
    const bool with_positions = Value(positions, "positions").as<bool>();
    const bool with_permutation = Value(permutation, "permutation").as<bool>();
    Arrays arrays(options_.device, stream);
    BucketizeInput input{.indices = arrays.ints(indices, "indices"),
                         .offsets = arrays.ints(offsets, "offsets"),
                         .sample_weights = arrays.weights(sample_weights, "sample_weights")};
    const int64_t bags = std::max<int64_t>(0, input.offsets.size - 1);
    const int64_t features = std::ssize(boundaries_);
    input.batch_sizes = batch_sizes.is_none() ? std::vector(features, bags / features)
                                              : Value(batch_sizes, "batch_sizes").integers();

    nb::list made;
    const auto make = [&](bool wanted, nb::handle like, int64_t size) {
      const nb::object array = wanted ? empty_like(like, size) : nb::none();
      made.append(array);
      return arrays.output(array, "an output");
    };
    const int64_t ids = input.indices.size;
    const BucketizeOutput output{
        make(true, offsets, bags * (std::ssize(boundaries_[0]) - 1)), make(true, indices, ids),
        make(!sample_weights.is_none(), sample_weights, ids), make(with_positions, indices, ids),
        make(with_permutation, indices, ids)};
    const BucketizeResult result = without_gil([&] {
      const std::scoped_lock lock(mutex_);
      return bucketizer_.run(input, output, stream);
    });
    return nb::make_tuple(made, result.ids, result.bad_ids);
  }

 private:
  BoundBucketizer(const Value& settings, const Value& gpu)
      : boundaries_(settings["boundaries"].map([](const Value& each) { return each.integers(); })),
        options_{.device = settings["device"].as<Device>(),
                 .gpu = gpu.as<int>(),
                 .threads = settings["threads"].as<int>(),
                 .on_bad_id = settings["on_bad_id"].as<OnBadId>(),
                 .keep_ids = settings["keep_ids"].as<bool>()},
        bucketizer_(boundaries_, options_) {}

  std::vector<Boundaries> boundaries_;
  BucketizeOptions options_;
  Bucketizer bucketizer_;
  std::mutex mutex_;
};

Boundaries boundaries_of_blocks(nb::handle block_size, nb::handle buckets) {
  return uniform_boundaries(Value(block_size, "block_size").as<int64_t>(),
                            Value(buckets, "buckets").as<int>());
}

}  // namespace

void bind_bucketize(nb::module_& module) {
  nb::class_<BoundBucketizer>(module, "Bucketizer")
      .def(nb::init<nb::handle, nb::handle>())
      .def("run", &BoundBucketizer::run, kAny, kAny, kAny, kAny, kAny, kAny, kAny, kAny);
  module.def("uniform_boundaries", boundaries_of_blocks, kAny, kAny);
}

}  // namespace shardbag::python
