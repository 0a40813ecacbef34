// The host's side of checking a caller's arrays, and the wording of what the kernels found.
#pragma once

#include <span>
#include <string_view>

#include "kernels/backend.h"

namespace shardbag {

/// Throws unless the back end's kernels can use these elements.
void check_pointer(const Backend& backend, const void* data, int64_t size, DType type,
                   std::string_view name);

/// Throws unless the boundaries start at 0, never fall and make `buckets` buckets.
void check_boundaries(std::span<const int64_t> boundaries, int64_t buckets, std::string_view owner);

/// Checks all that can be checked without reading the arrays.
IdBatch make_id_batch(const Backend& backend, const Array& indices, const Array& offsets,
                      const Array& sample_weights, int64_t bags, OnBadId on_bad_id);

/// Throws if the report has a bad offset.
void check_offsets(Backend& backend, const Array& offsets, const IdBatch& batch,
                   const BatchReport& report);

struct BadId {
  int64_t feature;
  int64_t sample;
  int64_t id;
};

/// Finds the id at `position` of a batch with good offsets.
BadId locate_id(Backend& backend, const Array& indices, const Array& offsets,
                std::span<const FeatureBuckets> features, int64_t position);

}  // namespace shardbag
