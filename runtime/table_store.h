#pragma once

#include "kernels/buffer.h"
#include "runtime/model.h"

namespace shardbag {

/// The rows that one rank owns, with their optimizer state.
class TableStore {
 public:
  TableStore(Backend& backend, const Model& model, int rank, const Options& options);

  /// One for each table of the model; those without rows here are empty.
  [[nodiscard]] std::span<const Shard> shards() const { return shards_; }

  void read_rows(int table, int64_t first_row, std::span<float> values);
  void write_rows(int table, int64_t first_row, std::span<const float> values);

 private:
  /// Checks that the floats make whole rows of this rank, and returns where those are stored.
  [[nodiscard]] std::byte* locate(int table, int64_t first_row, int64_t floats) const;

  Backend& backend_;
  const Model& model_;
  std::vector<Buffer<std::byte>> memory_;
  std::vector<Shard> shards_;
};

}  // namespace shardbag
