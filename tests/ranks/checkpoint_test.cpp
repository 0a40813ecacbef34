// A run that is saved and loaded goes on as if it had not been.
#include "tests/ranks/runner.h"

namespace shardbag::test {
namespace {

RandomModel model_for(int seed) {
  Random random(seed + 500);
  RandomModel model = random_model(random, seed);
  for (TableSpec& table : model.tables) table.dtype = random.pick(kTableTypes);
  model.options.optimizer.rounding = Rounding::stochastic;
  model.options.seed = UINT64_MAX - seed;
  model.options.cache.bytes = random.pick({0, 3000, 1 << 20});
  return model;
}

RandomModel cached_if(bool cached, RandomModel model) {
  for (TableSpec& table : model.tables) table.cached = cached;
  return model;
}

class Resuming : public testing::TestWithParam<int> {
 protected:
  SharedFolder folder;
};
INSTANTIATE_TEST_SUITE_P(Seeds, Resuming, testing::Range(0, 6));

TEST_P(Resuming, GivesTheSameBitsThoughLaterBatchesWerePrefetched) {
  RandomModel model = model_for(GetParam());
  Runner unbroken(cached_if(GetParam() % 2 == 0, model));
  // The ninth batch is observed, and may change the routes.
  for (int number = 0; number < 9; ++number) {
    unbroken.prefetch(number);
    if (number > 0) unbroken.step(number - 1, true);
  }
  unbroken->save(folder / "saved");

  model.options.seed = 1;
  Runner resumed(cached_if(GetParam() % 3 == 0, model));
  EXPECT_EQ(resumed->load(folder / "saved").updates, 8);
  for (int number = 8; number < 11; ++number) {
    const Floats want = unbroken.step(number, number == 8);
    EXPECT_EQ(bits_of(resumed.step(number)), bits_of(want));
    for (const TableSpec& table : model.tables)
      EXPECT_EQ(resumed->route_of(table.name), unbroken->route_of(table.name));
  }
  EXPECT_EQ(bits_of(resumed.rows()), bits_of(unbroken.rows()));
  EXPECT_EQ(resumed->stats().updates, 11);
}

TEST_P(Resuming, OnAnotherRankCountAndPlan) {
  RandomModel model = model_for(GetParam());
  model.options.reproducible = true;
  Runner all(model);
  all.feed_only_first_rank();
  for (int number = 0; number < 2; ++number) all.step(number);
  all->save(folder / "from all");
  for (int number = 2; number < 4; ++number) all.step(number);
  const Floats want = all.rows();

  if (const FirstRanks fewer(world_size() - 1 + (world_size() == 1 ? 1 : 0));
      fewer.comm != MPI_COMM_NULL) {
    model.options.plan = {};
    Runner some(cached_if(GetParam() % 2 == 0, model), fewer.comm);
    some.feed_only_first_rank();
    some->load(folder / "from all");
    some.step(2);
    some->save(folder / "from some");
  }
  all->load(folder / "from some");
  all.step(3);
  EXPECT_EQ(bits_of(all.rows()), bits_of(want));
}

TEST_P(Resuming, DropsStaleCachedRowsAndWhatWasUnderWay) {
  Runner runner(cached_if(true, model_for(GetParam())));
  runner.step(0);
  runner->save(folder / "saved");
  const Floats outputs = runner.step(1);
  const Floats rows = runner.rows();

  runner.forward(2);
  runner->accumulate(runner.gradients(2));
  runner.forward(3);
  runner.prefetch(1);
  runner->load(folder / "saved");
  EXPECT_TRUE(mentions(error_of([&] { runner->backward({}); }), {"needs a forward"}));
  EXPECT_TRUE(mentions(error_of([&] { runner->forward_prefetched({}); }), {"no batch"}));
  EXPECT_EQ(bits_of(runner.step(1)), bits_of(outputs));
  EXPECT_EQ(bits_of(runner.rows()), bits_of(rows));
}

TEST(Checkpoint, AdamGoesOnWithItsMomentsAndItsCount) {
  const SharedFolder folder;
  Workbench bench(1, my_gpu());
  Options options = test_options();
  options.optimizer = {.kind = OptimizerKind::adam, .learning_rate = 0.1};
  const Batch batch = upload(bench, world_rank() == 0 ? RankBatch{1, {{0, 1}, {0}}} : RankBatch());
  const std::span<float> out = bench.put_floats({0});
  for (const int steps : {2, 1}) {
    Embeddings embeddings(MPI_COMM_WORLD, {{"t", 1, 1, DType::fp32, 0}}, {{"f", "t"}}, options);
    if (find_checkpoint(folder / "saved")) embeddings.load(folder / "saved");
    for (int step = 0; step < steps; ++step) {
      embeddings.forward(batch, {out});
      embeddings.backward({bench.put_floats({1})});
    }
    embeddings.save(folder / "saved");
    embeddings.lookup(batch, {out});
    embeddings.wait();
  }
  EXPECT_NEAR(bench.get_floats(out)[0], world_rank() == 0 ? -0.3 : 0, 1e-6);
}

TEST(Checkpoint, AttachmentsComeBackOnEveryRank) {
  const SharedFolder folder;
  Runner runner(model_for(0));
  const Attachments given{{"dense.bin", std::string("a\0\xFF", 3)},
                          {"empty", ""},
                          {"long", std::string(2500000, 'x') + "end"}};
  const auto saved =
      runner->save(folder / "a/b/", {.attachments = world_rank() == 0 ? given : Attachments()});
  EXPECT_EQ(runner->load(folder / "a/b").attachments, given);
  EXPECT_EQ(verify_checkpoint(saved).attachments, given);
  EXPECT_TRUE(mentions(error_of([&] {
                         runner->save(folder / "a/b", {.attachments = {{"../x", ""}}});
                       }),
                       {"'../x'"}));
}

}  // namespace
}  // namespace shardbag::test
