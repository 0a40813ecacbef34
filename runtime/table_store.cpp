#include "runtime/table_store.h"

#include <xxhash.h>

#include "kernels/random.h"
#include "kernels/require.h"
#include "sharding/specs.h"

namespace shardbag {
namespace {

// Bounds the host memory that converting rows takes.
constexpr int64_t kElementsPerCopy = 1 << 20;

}  // namespace

TableStore::TableStore(Backend& backend, const Model& model, int rank, const Options& options)
    : backend_(backend), model_(model) {
  const OptimizerKind optimizer = options.optimizer.kind;
  for (int t = 0; t < std::ssize(model.tables()); ++t) {
    const TableSpec& table = model.tables()[t].spec;
    const RowRange rows = model.rows_of(t, rank);
    const auto zeroed = [&](int64_t per_row, DType type) -> void* {
      const int64_t bytes = (rows.end - rows.begin) * per_row * size_of(type);
      return memory_.emplace_back(Buffer<std::byte>::zeroed(backend, bytes)).data();
    };
    const auto state = [&](int64_t per_row) {
      return static_cast<float*>(zeroed(per_row, DType::fp32));
    };
    try {
      shards_.push_back(
          {.data = zeroed(table.dim, table.dtype),
           .type = table.dtype,
           .dim = table.dim,
           .row_count = rows.end - rows.begin,
           .first_row = rows.begin,
           .random_key = mix(options.seed, XXH3_64bits(table.name.data(), table.name.size())),
           .momentum = state(momentum_per_row(optimizer, table.dim)),
           .squares = state(squares_per_row(optimizer, table.dim))});
    } catch (const Error& error) {
      throw Error(fmt::format("table '{}': {}", table.name, error.what()));
    }
  }
  for (size_t t = 0; t < shards_.size(); ++t) {
    const float range = start_range_of(model.tables()[t].spec);
    if (range > 0) backend.randomize(shards_[t], range);
  }
}

std::byte* TableStore::locate(int table, int64_t first_row, int64_t floats) const {
  const Shard& shard = shards_[table];
  const std::string& name = model_.tables()[table].spec.name;
  require(floats % shard.dim == 0, "{} values are not whole rows of table '{}', which has dim {}",
          floats, name, shard.dim);
  if (floats == 0) return nullptr;
  const int64_t end = shard.first_row + shard.row_count;
  require(first_row >= shard.first_row && first_row <= end - floats / shard.dim,
          "this rank owns rows [{}, {}) of table '{}', not {} rows from row {}", shard.first_row,
          end, name, floats / shard.dim, first_row);
  return static_cast<std::byte*>(shard.data) +
         (first_row - shard.first_row) * shard.dim * size_of(shard.type);
}

void TableStore::read_rows(int table, int64_t first_row, std::span<float> values) {
  const std::byte* stored = locate(table, first_row, std::ssize(values));
  with_element_type(shards_[table].type, [&](auto element) {
    using Element = decltype(element);
    for (int64_t at = 0; at < std::ssize(values); at += kElementsPerCopy) {
      const auto piece = download(backend_, reinterpret_cast<const Element*>(stored) + at,
                                  lesser(kElementsPerCopy, std::ssize(values) - at));
      std::transform(piece.begin(), piece.end(), &values[at], [](Element e) { return widen(e); });
    }
  });
}

void TableStore::write_rows(int table, int64_t first_row, std::span<const float> values) {
  std::byte* stored = locate(table, first_row, std::ssize(values));
  with_element_type(shards_[table].type, [&](auto element) {
    using Element = decltype(element);
    for (int64_t at = 0; at < std::ssize(values); at += kElementsPerCopy) {
      std::vector<Element> piece(lesser(kElementsPerCopy, std::ssize(values) - at));
      for (size_t i = 0; i < piece.size(); ++i) piece[i] = narrow<Element>(values[at + i]);
      backend_.copy(stored + at * sizeof(Element), piece.data(), piece.size() * sizeof(Element));
      backend_.wait();
    }
  });
}

}  // namespace shardbag
