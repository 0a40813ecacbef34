// Real ranks are killed and frozen. A job that hangs is ended by mpirun, without our message.
#include <csignal>

#include "tests/program/trained.h"

namespace shardbag::test {
namespace {

class Faults : public Trained {
 protected:
  void interrupt_steps(int signal) {
    start(3, {"train", "--samples", "1000000000", "--rows", "100", "--timeout", "5"});
    ASSERT_TRUE(wait_until([&] { return !!mentions(folder.read("stderr"), {"epoch 1/"}); }));
    signal_rank(1, signal);
  }

  /// With tables so large that it is nearly always saving.
  [[nodiscard]] Words saving_run(const std::string& name) const {
    return {"train",   "--data", data,           "--rows",          "200000",
            "--batch", "16",     "--checkpoint", folder.path(name), "--resume"};
  }

  void interrupt_save(int rank, int signal) {
    start(2, saving_run("run") +
                 Words{"--checkpoint-every", "1", "--epochs", "1000", "--timeout", "5"});
    ASSERT_TRUE(wait_until([&] {
      const std::optional<Checkpoint> saved = find_checkpoint(folder.path("run"));
      return saved &&
             std::filesystem::exists(folder.path(fmt::format(
                 "run/shardbag-{:08}.partial/rank-00001.safetensors", saved->updates + 1)));
    }));
    signal_rank(rank, signal);
  }

  void expect_to_resume_exactly() {
    const Words epochs{"--epochs", std::to_string(newest("run").updates / 4 + 1)};
    for (const char* name : {"run", "whole"})
      EXPECT_EQ(run(2, saving_run(name) + epochs).status, 0);
    EXPECT_EQ(newest_manifest("run"), newest_manifest("whole"));
  }

  std::string data = write_clicks("clicks.csv", 64);
};

TEST_F(Faults, AKilledRankEndsTheJob) {
  interrupt_steps(SIGKILL);
  const Outcome outcome = finish();
  EXPECT_EQ(outcome.status, 128 + SIGKILL) << outcome.errors;
}

TEST_F(Faults, AFrozenRankIsNamed) {
  interrupt_steps(SIGSTOP);
  const Outcome outcome = finish();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(
      mentions(outcome.errors, {"gave up after waiting 5 s for", "; rank 1 did not answer"}));
}

TEST_F(Faults, ARankThatIsKilledInASaveLosesNothing) {
  interrupt_save(0, SIGKILL);
  EXPECT_EQ(finish().status, 128 + SIGKILL);
  expect_to_resume_exactly();
}

TEST_F(Faults, NorDoesOneThatFreezesInASave) {
  interrupt_save(1, SIGSTOP);
  const Outcome outcome = finish();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(mentions(outcome.errors, {"rank 0 gave up", "; rank 1 did not answer"}));
  expect_to_resume_exactly();
}

}  // namespace
}  // namespace shardbag::test
