#include "tests/ranks/random_model.h"

namespace shardbag::test {
namespace {

class Property : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Seeds, Property, testing::Range(0, 30));

TEST_P(Property, StepsMatchTheReference) {
  Random random(GetParam());
  RandomModel model = random_model(random, GetParam());
  for (TableSpec& table : model.tables) table.cached = GetParam() % 4 == 3 && random.chance(0.7);
  model.options.cache.bytes = 4000;
  const auto batches = [&](int64_t most_samples) {
    std::vector<RankBatch> all(world_size());
    for (RankBatch& batch : all)
      batch = random_batch(random, model, random.chance(0.2) ? 0 : 1 + random.below(most_samples));
    return all;
  };
  // Each rank has input types of its own.
  const auto variant = [&] { return static_cast<int>(random.below(8) + world_rank()) % 8; };

  Job job(model.tables, model.features, model.options);
  job.step(batches(4), variant());
  job.forward(batches(12), variant());
  job.look_up(batches(12), variant());
  job.backward();
  // Some batches are large enough to be routed in slices.
  job.step(batches(GetParam() % 10 == 0 ? 1200 : 12), variant());
}

}  // namespace
}  // namespace shardbag::test
