#include "tests/ranks/runner.h"

namespace shardbag::test {
namespace {

class Accumulating : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Seeds, Accumulating, testing::Range(0, 10));

TEST_P(Accumulating, GivesOneUpdateForAllPasses) {
  Random random(GetParam() + 900);
  RandomModel model = random_model(random, GetParam());
  for (TableSpec& table : model.tables) table.cached = random.chance(0.5);
  model.options.cache.bytes = random.pick({0, 2000, 1 << 20});
  Job job(model.tables, model.features, model.options);
  const auto batches = [&] {
    std::vector<RankBatch> all(world_size());
    for (RankBatch& batch : all) batch = random_batch(random, model, random.below(8));
    return all;
  };
  for (const int passes : {2, 3, 1}) {
    for (int pass = 0; pass < passes; ++pass) {
      job.forward(batches(), pass);
      job.look_up(batches());
      job.accumulate();
      job.expect_rows_match();
    }
    if (passes == 3) {
      job.step(batches());
    } else {
      job.update();
      job.expect_rows_match();
    }
  }
  job.embeddings().update();
  EXPECT_EQ(job.embeddings().stats().updates, 3);
}

TEST(Accumulate, GivesTheJoinedBatchsBitsInReproducibleMode) {
  constexpr int64_t kSamples = 200;
  constexpr int kDim = 5;
  Random random(1);
  const Ids ids = random.ids(kSamples, 3);
  const Floats gradients = random.floats(kSamples * kDim);
  Workbench bench(1, my_gpu());
  RandomModel model{{{"t", 3, kDim}}, {{"f", "t"}}, {3}};
  model.options.reproducible = true;

  const auto rows_after = [&](int passes) {
    Runner runner(model);
    for (int pass = 0; pass < passes; ++pass) {
      const int64_t part = pass * world_size() + world_rank();
      const int64_t begin = kSamples * part / passes / world_size();
      const int64_t end = kSamples * (part + 1) / passes / world_size();
      RankBatch batch{end - begin, {{0}, {ids.begin() + begin, ids.begin() + end}}};
      for (int64_t sample = 1; sample <= batch.samples; ++sample)
        batch.bags.offsets.push_back(sample);
      runner->forward(upload(bench, batch), {bench.put_floats(gradients)});
      runner->accumulate({bench.put_floats(gradients).subspan(begin * kDim)});
    }
    runner->update();
    return bits_of(runner.rows());
  };
  const Bits joined = rows_after(1);
  EXPECT_EQ(rows_after(3), joined);
}

}  // namespace
}  // namespace shardbag::test
