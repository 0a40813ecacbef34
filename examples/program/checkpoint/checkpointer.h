#pragma once

#include "examples/program/checkpoint/saved_run.h"
#include "examples/program/command.h"
#include "examples/program/train/click_model.h"

namespace shardbag::program {

/// From here on, SIGUSR1 asks for a checkpoint and does not end the process.
void listen_for_save_signal();
/// Whether it has come since the last call.
bool take_save_signal();

/// Saves a run of `train`, and takes it up again. What takes a group is collective.
class Checkpointer {
 public:
  void declare(po::options_description& flags);

  /// Checks the flags and the folder, and finds the checkpoint to resume, if any.
  void open(Group& group, const GivenFlags& given, const RunIdentity& identity, int epochs);
  /// Takes the resumed run's `LastingFlags` for those that are not given.
  void carry_over(const GivenFlags& given, ModelSettings& settings);
  [[nodiscard]] std::vector<std::string> imported_files() const;
  /// The saved schema, if there is a run to resume.
  [[nodiscard]] const std::optional<Schema>& schema() const { return run_.schema; }
  /// The saved boundaries, if they are for this many ranks.
  [[nodiscard]] std::optional<Plan> plan_for(int ranks) const;

  /// Loads the checkpoint, or else imports the tables that the flags name.
  RunState start(Group& group, ClickModel& model, const ModelSettings& settings,
                 const std::optional<Schema>& schema);

  [[nodiscard]] bool is_on() const { return !folder_.empty(); }
  [[nodiscard]] bool is_due(int64_t steps) const { return every_ > 0 && steps % every_ == 0; }
  void save(Group& group, ClickModel& model, const RunState& state);

 private:
  void check_flags(const GivenFlags& given) const;
  void check_resumable(const Checkpoint& checkpoint, const RunIdentity& identity, int epochs) const;
  void import_tables(Embeddings& embeddings) const;

  std::string folder_;
  int64_t every_ = 0;
  int keep_ = SaveOptions().keep;
  bool resumes_ = false;
  std::vector<std::string> imports_;

  std::optional<Checkpoint> resumed_;
  std::optional<std::filesystem::path> newest_;  ///< That this run has resumed or saved.
  SavedRun run_;
};

}  // namespace shardbag::program
