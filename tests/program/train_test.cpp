#include <fmt/format.h>

#include "shardbag/plan.h"
#include "tests/program/program.h"

namespace shardbag::test {
namespace {

class Train : public Program {
 protected:
  /// People click on the first two of four colours, and nine times in ten.
  std::string clicks(const std::string& name, int samples, const std::string& more = "") {
    Random random(samples);
    std::string text = "label,price,colour,shop\n";
    for (int i = 0; i < samples; ++i) {
      const int64_t colour = random.below(4);
      text += fmt::format("{:d},{},c{},s{}\n", (colour < 2) == random.chance(0.9),
                          random.below(100), colour, random.below(9));
    }
    return folder.write(name, text + more);
  }

  nlohmann::json train(int ranks, Words flags) {
    flags.insert(flags.begin(), {"train", "--rows", "1000"});
    return result_of(ranks, flags, "--metrics");
  }
};

TEST_F(Train, LearnsFromTheGeneratedLog) {
  const auto metrics = train(2, {"--samples", "6000"});
  EXPECT_EQ(metrics["train_samples"], 6000);
  EXPECT_EQ(metrics["eval_samples"], 600);
  EXPECT_GT(metrics["auc"], 0.72);
  EXPECT_GT(metrics["samples_per_second"], 0);
}

// With SGD a wrong divisor in the short second step would show; Adagrad would partly hide it.
TEST_F(Train, EachSampleCountsOnceOnAnyRankCount) {
  const Words flags{"--data",      clicks("train.csv", 11),
                    "--eval",      clicks("eval.csv", 30),
                    "--optimizer", "sgd",
                    "--lr",        "5"};
  const auto with_batch = [&](int ranks, const char* batch) {
    Words all = flags;
    all.insert(all.end(), {"--batch", batch});
    return train(ranks, all);
  };
  const auto four = with_batch(4, "8");
  EXPECT_EQ(four["train_samples"], 11);
  EXPECT_EQ(four["eval_samples"], 30);
  EXPECT_EQ(four["steps"], 2);
  EXPECT_NEAR(four["log_loss"], with_batch(0, "8")["log_loss"], 1e-5);
  // A short batch averages over the samples that it has, so its nominal size does not matter.
  EXPECT_NEAR(with_batch(3, "64")["log_loss"], with_batch(1, "11")["log_loss"], 1e-5);
}

TEST_F(Train, FollowsAPlanOverSeveralFilesAndEpochs) {
  const std::string plan = folder.write(
      "plan.json", plan_to_json({{{"colour", {0, 0, 1000}}, {"shop", {0, 990, 1000}}}}));
  const auto metrics = train(
      2, {"--data", clicks("a.csv", 300), clicks("b.csv", 333), "--eval", clicks("eval.csv", 400),
          "--epochs", "3", "--batch", "32", "--dtype", "bf16", "--plan", plan});
  EXPECT_EQ(metrics["train_samples"], 633);
  EXPECT_EQ(metrics["steps"], 60);
  EXPECT_GT(metrics["auc"], 0.85);
  EXPECT_TRUE(
      refused(run(3, {"train", "--data", folder.path("a.csv"), "--rows", "1000", "--plan", plan}),
              {"'colour'", "boundaries"}));
}

TEST_F(Train, TheSameSeedGivesTheSameBits) {
  const auto loss_for = [&](const char* seed) {
    return train(2, {"--data", clicks("a.csv", 300), "--seed", seed})["log_loss"];
  };
  const double first = loss_for("1");
  EXPECT_EQ(first, loss_for("1"));
  EXPECT_NE(first, loss_for("2"));
}

TEST_F(Train, ACacheChangesNoBitAndIsReported) {
  const std::string data = clicks("a.csv", 300);
  const auto plain = train(2, {"--data", data, "--batch", "16"});
  const auto cached = train(2, {"--data", data, "--batch", "16", "--cache-size", "0.25K",
                                "--cache-dir", folder.path("")});
  EXPECT_EQ(cached["log_loss"], plain["log_loss"]);
  EXPECT_GT(cached["cache_hits"], 0);
  EXPECT_GT(cached["cache_bytes_written"], 0);
  EXPECT_TRUE(mentions(folder.read("stderr"), {"cache: 256 bytes a rank, lfu"}));
  EXPECT_TRUE(refused(run(0, {"train", "--cache-size", "5X"}), {"--cache-size", "'5X'"}));
}

TEST_F(Train, ABadRecordOnOneRankEndsAll) {
  const Words flags{"train", "--data", clicks("a.csv", 100, "1,cheap,c1,s1\n"), "--metrics",
                    folder.path("metrics.json")};
  EXPECT_TRUE(refused(run(3, flags), {"a.csv, line 102", "'price'", "'cheap'"}));
  EXPECT_FALSE(std::filesystem::exists(folder.path("metrics.json")));
}

TEST_F(Train, BadFilesAreRefusedBeforeTraining) {
  const std::string data = clicks("a.csv", 20);
  const std::string before = folder.read("a.csv");
  EXPECT_TRUE(refused(run(2, {"train", "--data", data, "--eval", folder.path("none.csv")}),
                      {"none.csv", "No such file"}));
  EXPECT_TRUE(refused(run(0, {"train", "--data", data, "--metrics", folder.path("no/m.json")}),
                      {"no/m.json"}));
  EXPECT_TRUE(refused(run(0, {"train", "--data", data, "--metrics", data}), {"is an input"}));
  EXPECT_EQ(folder.read("a.csv"), before);
}

TEST_F(Train, ALossThatIsNotFiniteEndsTheRun) {
  const Outcome outcome =
      run(2, {"train", "--data", clicks("a.csv", 600), "--rows", "10", "--dense-lr", "1e30"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(mentions(outcome.errors, {"not finite"}));
}

}  // namespace
}  // namespace shardbag::test
