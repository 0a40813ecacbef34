#pragma once

#include "kernels/buffer.h"
#include "runtime/row_cache.h"

namespace shardbag {

/// The rows that one rank owns, with their optimizer state.
class TableStore {
 public:
  explicit TableStore(const Context& context);

  [[nodiscard]] RowCache& cache() { return cache_; }

  /// One for each table of the model; those without rows here are empty.
  [[nodiscard]] std::span<const Shard> shards();

  void read_rows(int table, int64_t first_row, std::span<float> values);
  void write_rows(int table, int64_t first_row, std::span<const float> values);

 private:
  /// Checks that the floats make whole rows of this rank, and returns the first one's place here.
  [[nodiscard]] int64_t locate(int table, int64_t first_row, int64_t floats) const;

  Backend& backend_;
  const Model& model_;
  int rank_;
  RowCache cache_;
  std::vector<Buffer<std::byte>> memory_;
  std::vector<Shard> shards_;
};

}  // namespace shardbag
