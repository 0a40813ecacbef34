#include "runtime/cache_budget.h"

#include "sharding/specs.h"

namespace shardbag {

std::vector<PoolPlan> plan_pools(const Model& model, int rank, const Options& options) {
  std::vector<PoolPlan> pools;
  int64_t bytes_per_round = 0;  // Of one slot for each table.
  for (int t = 0; t < std::ssize(model.tables()); ++t) {
    const TableSpec& table = model.tables()[t].spec;
    const auto [begin, end] = model.rows_of(t, rank);
    if (!table.cached || begin == end) continue;
    const RowShape shape{table.dtype, table.dim, options.optimizer.kind};
    auto pool = std::find_if(pools.begin(), pools.end(),
                             [&](const PoolPlan& p) { return p.shape == shape; });
    if (pool == pools.end())
      pool = pools.insert(pool, {shape, bytes_per_row(table, shape.optimizer)});
    pool->members.push_back(t);
    pool->tables.push_back(
        {pool->keys, begin, random_key_of(table, options.seed), start_range_of(table)});
    pool->keys += end - begin;
    bytes_per_round += pool->row_bytes;
  }

  std::stable_sort(pools.begin(), pools.end(), [](const PoolPlan& a, const PoolPlan& b) {
    return a.keys / std::ssize(a.tables) < b.keys / std::ssize(b.tables);
  });
  int64_t budget = options.cache.bytes;
  for (PoolPlan& pool : pools) {
    const int64_t tables = std::ssize(pool.tables);
    const int64_t share =
        budget / bytes_per_round * tables + budget % bytes_per_round * tables / bytes_per_round;
    pool.slots = lesser(share, pool.keys <= kMaxWays ? pool.keys : round_up(pool.keys, kMaxWays));
    budget -= pool.slots * pool.row_bytes;
    bytes_per_round -= tables * pool.row_bytes;
  }
  return pools;
}

}  // namespace shardbag
