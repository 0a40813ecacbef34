#include <thread>

#include "tests/ranks/job.h"

namespace shardbag::test {
namespace {

std::vector<RankBatch> on_all(const RankBatch& batch) {
  return std::vector(world_size(), batch);
}

/// The last rank owns all `rows`.
Ids all_on_last_rank(int64_t rows) {
  Ids boundaries(world_size(), 0);
  boundaries.push_back(rows);
  return boundaries;
}

TEST(Embeddings, ARankWithoutSamplesServesAndUpdatesItsRows) {
  Options options = test_options();
  options.plan = {{{"t", all_on_last_rank(6)}}};
  Job job({{"t", 6, 4}}, {{"f", "t", Pooling::mean}}, options);
  std::vector<RankBatch> batches(world_size());
  batches[0] = {2, {{0, 3, 4}, {5, 0, 5, 2}}};
  job.step(batches);
  job.step(std::vector<RankBatch>(world_size()));
}

TEST(Embeddings, EmptyBagsGiveZerosAndStillCountAsAStep) {
  Options options = test_options();
  options.optimizer.kind = OptimizerKind::adam;
  Job job({{"t", 9, 8}}, {{"sum", "t"}, {"mean", "t", Pooling::mean}, {"none", "t", Pooling::none}},
          options);
  job.step(on_all({2, {Ids(7, 0), {}}}));
  job.step(on_all({1, {{0, 1, 2, 3}, {1, 8, 4}}}));
  EXPECT_EQ(job.embeddings().stats().updates, 2);
}

TEST(Embeddings, FewerRowsThanRanks) {
  Job job({{"t", 1, 5}, {"u", 2, 1}}, {{"f", "t"}, {"g", "u"}}, test_options());
  job.step(on_all({1, {{0, 2, 5}, {0, 0, 1, 0, 1}}}));
}

TEST(Embeddings, TheLearningRateMayChange) {
  Job job({{"t", 5, 3}}, {{"f", "t"}}, test_options());
  for (const double rate : {1.0, 0.0, 0.125}) {
    job.embeddings().set_learning_rate(job.reference_optimizer().learning_rate = rate);
    job.step(on_all({1, {{0, 2}, {0, 4}}}));
  }
  EXPECT_TRUE(
      mentions(error_of([&] { job.embeddings().set_learning_rate(NAN); }), {"learning rate"}));
}

TEST(Embeddings, OnlyBagsWithIdsOnAnOwnerTravel) {
  Options options = test_options();
  options.on_bad_id = OnBadId::skip;
  options.plan = {{{"t", all_on_last_rank(6)}}};
  Job job({{"t", 6, 3}}, {{"f", "t"}}, options);
  job.step(on_all({5, {{0, 3, 3, 4, 4, 5}, {1, 2, 3, -1, 5}}}));

  // Two of the five bags have ids. Their message has three offsets and four ids, each padded to 16
  // bytes, and goes to the one owner alone.
  const bool owns = world_rank() == world_size() - 1;
  const Stats stats = job.embeddings().stats();
  EXPECT_EQ(stats.vector_bytes_sent, (owns ? world_size() - 1 : 1) * 2 * 3 * 4);
  EXPECT_EQ(stats.id_bytes_sent, owns ? 0 : 32);
  EXPECT_EQ(stats.ids, 5);
  EXPECT_EQ(stats.bad_ids, 1);
}

/// Trains row by row on rank 0's batch alone, so that sums cannot differ between rank counts.
Floats seeded_rows(MPI_Comm comm, DType type, uint64_t seed) {
  constexpr int64_t kRows = 40;
  constexpr int kDim = 9;
  Options options = test_options();
  options.gpu = my_gpu();
  options.seed = seed;
  options.optimizer.rounding = Rounding::stochastic;
  Workbench bench(1, my_gpu());
  Embeddings embeddings(comm, {{"t", kRows, kDim, type, 0.5F}}, {{"f", "t"}}, options);

  const int64_t samples = comm == MPI_COMM_SELF || world_rank() == 0 ? kRows / 2 : 0;
  Ids offsets{0};
  Ids ids;
  for (int64_t i = 0; i < samples; ++i) {
    ids.push_back(2 * i);
    offsets.push_back(i + 1);
  }
  const std::span<float> vectors = bench.put_floats(Floats(samples * kDim));
  embeddings.forward(
      {samples, as_input(bench.put(ids, DType::int32)), as_input(bench.put(offsets, DType::int32))},
      {vectors});
  embeddings.backward({vectors});

  Floats rows(kRows * kDim, NAN);
  const auto [begin, end] = embeddings.owned_rows("t");
  embeddings.read_rows("t", begin, std::span(rows).subspan(begin * kDim, (end - begin) * kDim));
  return rows;
}

TEST(Embeddings, StartValuesAndRoundingFollowTheSeedAndNotThePlan) {
  for (const DType type : kTableTypes) {
    const Floats whole = seeded_rows(MPI_COMM_SELF, type, 1);
    const Floats sharded = seeded_rows(MPI_COMM_WORLD, type, 1);
    for (size_t i = 0; i < whole.size(); ++i)
      EXPECT_TRUE(std::isnan(sharded[i]) || sharded[i] == whole[i]) << i;
    EXPECT_NE(whole, seeded_rows(MPI_COMM_SELF, type, 2));
    const auto [least, most] = std::minmax_element(whole.begin(), whole.end());
    EXPECT_NEAR(*least, -0.5, 0.05);
    EXPECT_NEAR(*most, 0.5, 0.05);
  }
}

TEST(Embeddings, BackwardMayComeFromAnotherThread) {
  Workbench bench(1, my_gpu());
  Options options = test_options();
  options.optimizer = {.kind = OptimizerKind::sgd, .learning_rate = 1};
  Embeddings embeddings(MPI_COMM_WORLD, {{"t", 1, 1, DType::fp32, 0.0F}}, {{"f", "t"}}, options);
  const Batch batch{1, as_input(bench.put(Ids{0}, DType::int32)),
                    as_input(bench.put(Ids{0, 1}, DType::int32))};
  const std::span<float> out = bench.put_floats({9});
  const std::span<float> gradient = bench.put_floats({2});
  embeddings.forward(batch, {out});
  std::thread([&] { embeddings.backward({gradient}); }).join();
  embeddings.lookup(batch, {out});
  EXPECT_EQ(bench.get_floats(out), Floats{-2.0F * static_cast<float>(world_size())});
}

TEST(Embeddings, WorkFollowsFromOneStreamToAnother) {
  const Stream per_thread{
      reinterpret_cast<void*>(2)};  // NOLINT(performance-no-int-to-ptr): CUDA's handle.
  Workbench bench(1, my_gpu());
  Options options = test_options();
  options.optimizer = {.kind = OptimizerKind::sgd, .learning_rate = 1};
  Embeddings embeddings(MPI_COMM_WORLD, {{"t", 1, 1, DType::fp32, 0.0F}}, {{"f", "t"}}, options);
  const Batch batch = upload(bench, {1, {{0, 1}, {0}}});
  const std::span<float> out = bench.put_floats({9});
  const std::span<float> gradient = bench.put_floats({2});
  embeddings.forward(batch, {out});
  embeddings.backward({gradient}, per_thread);
  embeddings.lookup(batch, {out}, per_thread);
  embeddings.wait();
  EXPECT_EQ(bench.get_floats(out), Floats{-2.0F * static_cast<float>(world_size())});
}

TEST(Embeddings, IdsAbove32Bits) {
  if (settings().device != Device::cpu)
    GTEST_SKIP() << "only host memory costs nothing until it is touched";
  constexpr int64_t kHigh = (int64_t{1} << 32) + 3;
  Options options = test_options();
  options.optimizer = {.kind = OptimizerKind::sgd, .learning_rate = 1};
  for (const Plan& plan : {Plan(), Plan{{{"t", all_on_last_rank(kHigh + 1)}}}}) {
    options.plan = plan;
    Embeddings embeddings(MPI_COMM_WORLD, {{"t", kHigh + 1, 1, DType::bf16, 0.0F}}, {{"f", "t"}},
                          options);
    const Ids ids{kHigh, 3};
    const Ids offsets{0, 1, 2};
    const Floats gradients{1, 4};
    Floats out(2);
    embeddings.forward({2, ids, offsets}, {out});
    embeddings.backward({gradients});
    embeddings.lookup({2, ids, offsets}, {out});
    const auto ranks = static_cast<float>(world_size());
    EXPECT_EQ(out, (Floats{-ranks, -4 * ranks}));
  }
}

}  // namespace
}  // namespace shardbag::test
