#include "examples/program/checkpoint/checkpointer.h"

#include <atomic>
#include <csignal>

#include <fmt/ranges.h>

#include "examples/program/data/text.h"
#include "examples/program/train/flag_values.h"
#include "examples/program/train/progress.h"
#include "runtime/checkpoint/folder.h"

namespace shardbag::program {
namespace {

std::atomic<bool> save_signalled = false;

struct Import {
  std::string table;
  std::string file;
  std::string tensor;
};

/// Takes `TABLE=FILE` or `TABLE=FILE:TENSOR`.
Import parse_import(const std::string& word) {
  const size_t equals = word.find('=');
  require(equals != std::string::npos, "--import is '{}', but must be TABLE=FILE", word);
  const std::string source = word.substr(equals + 1);
  std::error_code unknown;
  const size_t colon = fs::exists(source, unknown) ? std::string::npos : source.rfind(':');
  return {name_key(word.substr(0, equals)), source.substr(0, colon),
          colon == std::string::npos ? "" : source.substr(colon + 1)};
}

}  // namespace

void listen_for_save_signal() {
  struct sigaction action {};
  action.sa_handler = [](int) { save_signalled = true; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGUSR1, &action, nullptr);
}

bool take_save_signal() {
  return save_signalled.exchange(false);
}

void Checkpointer::declare(po::options_description& flags) {
  auto add = flags.add_options();
  add("checkpoint", po::value(&folder_)->value_name("DIR"),
      "save there at the end, and on SIGUSR1");
  add("checkpoint-every", po::value(&every_)->value_name("STEPS"), "and also this often");
  add("checkpoint-keep", with_default(keep_, "N"), "how many of the newest stay");
  add("resume", po::bool_switch(&resumes_), "go on from the newest checkpoint, if there is one");
  add("import", several(imports_, "TABLE=FILE..."),
      "start tables from .npy or safetensors files; FILE:TENSOR names one of several");
}

void Checkpointer::check_flags(const GivenFlags& given) const {
  require_within("--checkpoint-every", every_, 0, INT64_MAX);
  require_within("--checkpoint-keep", keep_, 1, INT32_MAX);
  if (!is_on())
    given.refuse({"--resume", "--checkpoint-every", "--checkpoint-keep"}, "needs --checkpoint");
  for (const std::string& word : imports_) parse_import(word);
}

void Checkpointer::check_resumable(const Checkpoint& checkpoint, const RunIdentity& identity,
                                   int epochs) const {
  const std::string name = checkpoint.folder.string();
  require(checkpoint.optimizer.has_value(), "{} is for prediction, and cannot be trained on", name);
  for (const auto& [flag, value] : run_.identity.flags) {
    const std::string given = identity.flags.contains(flag) ? identity.flags.at(flag) : value;
    require(given == value, "{} was trained with {} '{}', not '{}'", name, flag, value, given);
  }
  const Position& at = run_.state.position;
  require(at.epoch + (at.batches > 0 ? 1 : 0) <= epochs, "{} is past --epochs {}", name, epochs);
  if (identity.data == run_.identity.data) return;
  require(at.batches == 0, "{} is in the middle of an epoch of other data", name);
  require(at.epoch < epochs,
          "{} has had its {} of other data; to go on with this, give --epochs {}", name,
          at.epoch == 1 ? "epoch" : "epochs", at.epoch + int64_t{1});
}

void Checkpointer::open(Group& group, const GivenFlags& given, const RunIdentity& identity,
                        int epochs) {
  group.together([&] { check_flags(given); });
  group.require_same(fmt::format(
      "--checkpoint '{}'\n--checkpoint-every {}\n--resume {}\n--epochs {}\n--import {}\n{}\n{}",
      folder_, every_, resumes_, epochs, imports_, identity.data, identity.flags));
  if (is_on()) resumed_ = find_checkpoint_together(group, folder_);
  group.together([&] {
    if (resumed_) {
      require(resumes_, "{} has a checkpoint already; add --resume, or name another folder",
              folder_);
      run_ = read_saved_run(*resumed_);
      check_resumable(*resumed_, identity, epochs);
    }
    // A folder that cannot be written should not come to light hours into a run.
    if (is_on() && group.rank() == 0) const Draft trial(folder_);
  });
  run_.identity = identity;
}

void Checkpointer::carry_over(const GivenFlags& given, ModelSettings& settings) {
  double& learning_rate = settings.embeddings.optimizer.learning_rate;
  if (const std::optional<LastingFlags>& saved = run_.lasting) {
    if (!given.has("--lr")) learning_rate = saved->learning_rate;
    if (!given.has("--dense-lr")) settings.dense_learning_rate = saved->dense_learning_rate;
    if (!given.has("--checkpoint-keep")) keep_ = saved->checkpoints_kept;
  }
  run_.lasting = LastingFlags{learning_rate, settings.dense_learning_rate, keep_};
}

std::vector<std::string> Checkpointer::imported_files() const {
  std::vector<std::string> files;
  for (const std::string& word : imports_) files.push_back(parse_import(word).file);
  return files;
}

std::optional<Plan> Checkpointer::plan_for(int ranks) const {
  if (!resumed_ || resumed_->ranks != ranks) return std::nullopt;
  Plan plan{resumed_->plan.tables};
  for (TablePlan& table : plan.tables)
    table.cached = false;  // That is for this run's flags to say.
  return plan;
}

void Checkpointer::import_tables(Embeddings& embeddings) const {
  for (const std::string& word : imports_) {
    const Import source = parse_import(word);
    embeddings.import_table(source.table, source.file, source.tensor);
  }
}

RunState Checkpointer::start(Group& group, ClickModel& model, const ModelSettings& settings,
                             const std::optional<Schema>& schema) {
  run_.kind = settings.kind;
  run_.layers = settings.dlrm;
  run_.schema = schema;
  if (!resumed_) {
    import_tables(model.embeddings());
    return {};
  }
  model.embeddings().load(resumed_->folder);
  group.together([&] { model.parameters().restore(run_.parameters, run_.squares); });
  RunState state = run_.state;
  if (group.rank() == 0) {
    fmt::print(stderr, "resuming from {}, after step {}{}\n", resumed_->folder.string(),
               resumed_->updates, imports_.empty() ? "" : "; --import is only for a fresh start");
  } else {
    state.last_epoch.counts = RunningMetrics().counts;  // Rank 0 has those of all.
  }
  newest_ = resumed_->folder;
  resumed_.reset();
  return state;
}

void Checkpointer::save(Group& group, ClickModel& model, const RunState& state) {
  run_.state = state;
  run_.state.last_epoch.counts = state.last_epoch.total_counts(group);
  SaveOptions options{.keep = keep_, .only_if_finite = true};
  group.together([&] {
    if (group.rank() != 0) return;
    const std::optional<fs::path> found = locate_checkpoint(folder_);
    if (found > newest_)
      throw Error(
          fmt::format("{} is another job's; give each job a folder of its own", found->string()));
    model.parameters().read(run_.parameters, run_.squares);
    const auto is_finite = [](float value) { return std::isfinite(value); };
    if (!std::all_of(run_.parameters.begin(), run_.parameters.end(), is_finite))
      throw Error("the dense layers are not finite, and were not saved; try a lower --dense-lr");
    options.attachments = to_attachments(run_);
  });
  const fs::path saved = model.embeddings().save(folder_, options);
  newest_ = saved;
  if (group.rank() == 0)
    print_line(
        fmt::format("saved {}, after step {}", saved.string(), model.embeddings().stats().updates));
}

}  // namespace shardbag::program
