#include "runtime/table_store.h"

#include "kernels/require.h"
#include "sharding/specs.h"

namespace shardbag {
namespace {

// Bounds the host memory that converting rows takes.
constexpr int64_t kElementsPerCopy = 1 << 20;

}  // namespace

TableStore::TableStore(const Context& context)
    : backend_(context.backend),
      model_(context.model),
      rank_(context.group.rank()),
      cache_(context) {
  const OptimizerKind optimizer = context.options.optimizer.kind;
  for (int t = 0; t < std::ssize(model_.tables()); ++t) {
    const TableSpec& table = model_.tables()[t].spec;
    const RowRange rows = table.cached ? RowRange() : model_.rows_of(t, rank_);
    const auto zeroed = [&](int64_t per_row, DType type) -> void* {
      const int64_t bytes = (rows.end - rows.begin) * per_row * size_of(type);
      return memory_.emplace_back(Buffer<std::byte>::zeroed(backend_, bytes)).data();
    };
    const auto state = [&](int64_t per_row) {
      return static_cast<float*>(zeroed(per_row, DType::fp32));
    };
    try {
      shards_.push_back({.data = zeroed(table.dim, table.dtype),
                         .type = table.dtype,
                         .dim = table.dim,
                         .row_count = rows.end - rows.begin,
                         .first_row = rows.begin,
                         .random_key = random_key_of(table, context.options.seed),
                         .momentum = state(momentum_per_row(optimizer, table.dim)),
                         .squares = state(squares_per_row(optimizer, table.dim))});
    } catch (const Error& error) {
      throw Error(fmt::format("table '{}': {}", table.name, error.what()));
    }
  }
  for (size_t t = 0; t < shards_.size(); ++t) {
    const float range = start_range_of(model_.tables()[t].spec);
    if (range > 0) backend_.randomize(shards_[t], range);
  }
}

std::span<const Shard> TableStore::shards() {
  for (int t = 0; t < std::ssize(shards_); ++t) {
    if (cache_.holds(t)) shards_[t] = cache_.shard_of(t);
  }
  return shards_;
}

int64_t TableStore::locate(int table, int64_t first_row, int64_t floats) const {
  const TableSpec& spec = model_.tables()[table].spec;
  const auto [begin, end] = model_.rows_of(table, rank_);
  require(floats % spec.dim == 0, "{} values are not whole rows of table '{}', which has dim {}",
          floats, spec.name, spec.dim);
  if (floats == 0) return 0;
  require(first_row >= begin && first_row <= end - floats / spec.dim,
          "this rank owns rows [{}, {}) of table '{}', not {} rows from row {}", begin, end,
          spec.name, floats / spec.dim, first_row);
  return first_row - begin;
}

void TableStore::read_rows(int table, int64_t first_row, std::span<float> values) {
  const int64_t row = locate(table, first_row, std::ssize(values));
  if (cache_.holds(table)) return cache_.read_rows(table, row, values);
  with_element_type(shards_[table].type, [&](auto element) {
    using Element = decltype(element);
    for (int64_t at = 0; at < std::ssize(values); at += kElementsPerCopy) {
      const auto piece = download(backend_, shards_[table].row<Element>(row) + at,
                                  lesser(kElementsPerCopy, std::ssize(values) - at));
      std::transform(piece.begin(), piece.end(), &values[at], [](Element e) { return widen(e); });
    }
  });
}

void TableStore::write_rows(int table, int64_t first_row, std::span<const float> values) {
  const int64_t row = locate(table, first_row, std::ssize(values));
  if (cache_.holds(table)) return cache_.write_rows(table, row, values);
  with_element_type(shards_[table].type, [&](auto element) {
    using Element = decltype(element);
    for (int64_t at = 0; at < std::ssize(values); at += kElementsPerCopy) {
      std::vector<Element> piece(lesser(kElementsPerCopy, std::ssize(values) - at));
      for (size_t i = 0; i < piece.size(); ++i) piece[i] = narrow<Element>(values[at + i]);
      backend_.copy(shards_[table].row<Element>(row) + at, piece.data(),
                    piece.size() * sizeof(Element));
      backend_.wait();
    }
  });
}

}  // namespace shardbag
