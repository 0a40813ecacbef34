#include "tests/program/program.h"

namespace shardbag::test {
namespace {

using Usage = Program;

TEST_F(Usage, HelpListsCommandsAndFlags) {
  const Outcome overview = run_as_given(0, {"--help"});
  EXPECT_EQ(overview.status, 0);
  EXPECT_TRUE(mentions(overview.out, {"train", "replay"}));
  EXPECT_TRUE(mentions(run_as_given(0, {"train", "--help"}).out, {"--data", "--batch N (=128)"}));
  EXPECT_TRUE(mentions(run_as_given(0, {"replay", "-h"}).out, {"--out"}));
}

TEST_F(Usage, MistakesGetOneMessage) {
  EXPECT_TRUE(refused(run_as_given(2, {"trian"}), {"'trian'"}));
  EXPECT_TRUE(refused(run_as_given(0, {}), {"no command"}));
  EXPECT_TRUE(refused(run(0, {"train", "--epoch", "2"}), {"--epoch"}));
  EXPECT_TRUE(refused(run(0, {"train", "--batch", "0"}), {"--batch is 0"}));
  EXPECT_TRUE(refused(run(0, {"replay", "case.json"}), {"--out"}));
  EXPECT_TRUE(refused(run_as_given(0, {"train", "--device", "cpu", "--transport", "nccl"}),
                      {"nccl", "cuda"}));
}

TEST_F(Usage, WithoutAGpuCudaIsAnErrorAndAutoIsTheCpu) {
  const Words no_gpu{"CUDA_VISIBLE_DEVICES=", "SHARDBAG_HOST_GPUS=0"};
  EXPECT_TRUE(refused(run_as_given(2, {"train", "--device", "cuda"}, no_gpu),
                      {"cannot use the cuda device"}));
  EXPECT_TRUE(mentions(run_as_given(0, {"train", "--samples", "9", "--rows", "9"}, no_gpu).errors,
                       {"1 cpu rank"}));
}

TEST_F(Usage, RanksThatShareAGpuFallBackToMpi) {
  if (settings().device != Device::cuda) GTEST_SKIP();
  const Outcome outcome = run_as_given(2, {"train", "--samples", "9", "--rows", "9"},
                                       {"CUDA_VISIBLE_DEVICES=0", "SHARDBAG_HOST_GPUS=1"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_TRUE(mentions(outcome.errors, {"2 cuda ranks over mpi"}));
}

TEST_F(Usage, VersionTellsTheBuild) {
  EXPECT_TRUE(mentions(run_as_given(0, {"--version"}).out,
                       {"shardbag 0.", "back ends: cpu", "vector instructions: "}));
}

}  // namespace
}  // namespace shardbag::test
