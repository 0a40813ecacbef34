// The checkpoints in tests/data must load in every release. Never make them anew; add others.
#include "tests/program/trained.h"

namespace shardbag::test {
namespace {

class Stored : public Trained {
 protected:
  void SetUp() override {
    if (settings().device != Device::cpu) GTEST_SKIP() << "a GPU host need not have the sources";
  }

  static std::string stored(const std::string& name) { return SHARDBAG_TEST_DATA "/" + name; }
};

// Two ranks saved it after two steps of Adam with a rate of 0.1 and a gradient of 1 for row 0.
TEST_F(Stored, TablesOfFormat1GoOnTraining) {
  const nlohmann::json result = result_of(
      0, {"replay", stored("replay-v1/next_step.json"), "--load", stored("replay-v1")}, "--out");
  for (const char* table : {"fp32", "fp16", "bf16"}) {
    EXPECT_NEAR(result["weights"][table][0][0], -0.3, table == std::string("fp32") ? 1e-6 : 2e-3);
    EXPECT_EQ(result["weights"][table][2], nlohmann::json({1.5, -2}));
  }
}

TEST_F(Stored, APlanOfFormat1Opens) {
  const Plan want{{{"a", {0, 3, 10}, Route::rows, true},
                   {"b", {0, 0, 9007199254740991}, Route::bags, false, true}},
                  4096};
  EXPECT_EQ(read_plan(stored("plan-v1.json")), want);
}

TEST_F(Stored, ModelsOfFormat1PredictAndResume) {
  for (const std::string name : {"dlrm-v1", "fm-v1", "fm-int4-v1"}) {
    std::ifstream file(stored(name + "/probabilities.txt"));
    const Vector got =
        numbers_in(run(0, {"predict", stored(name), "--data", stored("clicks.csv")}));
    EXPECT_TRUE(close_to({got.begin(), got.end()}, {std::istream_iterator<double>(file), {}}))
        << name;
  }
  std::filesystem::copy(stored("fm-v1"), folder.path("run"),
                        std::filesystem::copy_options::recursive);
  const nlohmann::json metrics =
      result_of(0,
                {"train", "--data", stored("clicks.csv"), "--model", "fm", "--dim", "4", "--rows",
                 "16", "--batch", "4", "--lr", "0.2", "--epochs", "2", "--checkpoint",
                 folder.path("run"), "--resume"},
                "--metrics");
  std::ifstream unbroken(stored("fm-v1/unbroken_metrics.json"));
  EXPECT_NEAR(metrics["log_loss"], nlohmann::json::parse(unbroken)["log_loss"], 1e-5);
}

}  // namespace
}  // namespace shardbag::test
