#include "tests/program/trained.h"

namespace shardbag::test {
namespace {

class Predict : public Trained, public testing::WithParamInterface<const char*> {
 protected:
  [[nodiscard]] Words predict(const std::string& checkpoint, const std::string& file) const {
    return {"predict", "--checkpoint", folder.path(checkpoint), "--data", file, "--batch", "50"};
  }

  static Floats floats(const Vector& values) { return {values.begin(), values.end()}; }

  /// From the labels in the file, which is what shows that the order is right.
  [[nodiscard]] double log_loss(const Vector& probabilities) const {
    std::istringstream lines(folder.read("eval.csv"));
    std::string line;
    std::getline(lines, line);
    double sum = 0;
    for (const double p : probabilities) {
      std::getline(lines, line);
      sum -= std::log(line[0] == '1' ? p : 1 - p);
    }
    return sum / static_cast<double>(probabilities.size());
  }

  std::string labelled = write_clicks("eval.csv", 101);
  std::string unlabelled = write_clicks("new.csv", 101, false);
};
INSTANTIATE_TEST_SUITE_P(Models, Predict, testing::Values("dlrm", "fm"));

TEST_P(Predict, GivesWhatTrainingMeasuredOnAnyRanksAndNearlySoWhenQuantized) {
  const nlohmann::json metrics = result_of(
      2,
      {"train", "--model", GetParam(), "--data", write_clicks("train.csv", 1000), "--eval",
       labelled, "--lr", "0.1", "--batch", "50", "--checkpoint", folder.path("run")},
      "--metrics");
  const Vector want = numbers_in(run(0, predict("run", labelled)));
  ASSERT_EQ(want.size(), 101);
  EXPECT_NEAR(log_loss(want), metrics["log_loss"], 1e-6);
  EXPECT_TRUE(
      close_to(floats(numbers_in(run(3, predict("run", unlabelled) + Words{"--cache-size", "1K"}))),
               want, 5e-6));

  const Vector quantized =
      numbers_in(run(0, predict("run", unlabelled) + Words{"--quantize", "int4"}));
  EXPECT_NE(quantized, want);
  EXPECT_NEAR(log_loss(quantized), log_loss(want), 0.02);
  ASSERT_EQ(run_as_given(
                0, {"quantize", folder.path("run"), "--to", "int4", "--out", folder.path("small")})
                .status,
            0);
  EXPECT_EQ(numbers_in(run(0, predict("small", unlabelled))), quantized);
  if (GetParam() != std::string("fm")) return;

  const auto score = [&](const std::string& price, const Words& flags) {
    return numbers_in(run(0, predict("run", folder.write("one.csv", "u1,i1," + price)) + flags));
  };
  const Vector clean = score("1\nu2,i2,2", {});
  EXPECT_EQ(score("1\n,,\n\nu2,i2,2\n,,", {}), clean);
  EXPECT_TRUE(mentions(folder.read("stderr"), {"got no line: 2;", "--keep-empty-rows"}));
  EXPECT_EQ(score("1\n,,\n\nu2,i2,2", {"--keep-empty-rows"}).size(), 3);
  EXPECT_EQ(score("\"1,250\"", {"--decimal", "comma"}), score("1.25", {}));
  EXPECT_TRUE(refused(run(0, predict("run", labelled) + Words{"--cache-dir", folder.path("")}),
                      {"needs --cache-size"}));
  EXPECT_TRUE(refused(run(0, predict("none", labelled)), {"no checkpoint"}));
  EXPECT_TRUE(
      refused(run(0, predict("run", labelled) + Words{"--quantize", "int32"}), {"--quantize"}));
  EXPECT_TRUE(refused(run_as_given(0, {"quantize", folder.path("run"), "--to", "int8", "--out",
                                       folder.path("run")}),
                      {"has a checkpoint already"}));
  const std::string broken = folder.write("broken.csv", folder.read("new.csv") + "u1,i1,free\n");
  std::filesystem::create_symlink(folder.write("kept", "earlier"), folder.path("link"));
  const Words to_file{"--out", folder.path("link")};
  EXPECT_TRUE(refused(run(0, predict("run", broken) + to_file), {"broken.csv", "103", "price"}));
  EXPECT_EQ(folder.read("kept"), "earlier");
}

}  // namespace
}  // namespace shardbag::test
