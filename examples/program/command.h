#pragma once

#include <memory>
#include <string>

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/positional_options.hpp>
#include <boost/program_options/value_semantic.hpp>

#include "comm/group.h"
#include "examples/program/given_flags.h"
#include "shardbag/embeddings.h"

namespace shardbag::program {

namespace po = boost::program_options;

/// One of the program's commands. It declares flags that write to its members, and then runs.
class Command {
 public:
  virtual ~Command() = default;

  [[nodiscard]] virtual std::string usage() const = 0;
  virtual void declare(po::options_description& flags,
                       po::positional_options_description& positional) = 0;
  /// Collective. An error that is not on every rank ends the whole job.
  virtual void run(Group& group) = 0;

  GivenFlags given;  ///< Set before it runs.
};

/// The checkpoint that a command reads, as its first word or as a flag.
inline void declare_checkpoint(po::options_description& flags,
                               po::positional_options_description& positional,
                               std::string& folder) {
  flags.add_options()("checkpoint", po::value(&folder)->required()->value_name("DIR"),
                      "a folder that was saved to, or one checkpoint within it");
  positional.add("checkpoint", 1);
}

/// The command finds the value in its group.
inline void declare_timeout(po::options_description& flags) {
  flags.add_options()(
      "timeout",
      po::value<double>()->default_value(Options().timeout_seconds)->value_name("SECONDS"),
      "the longest wait for other ranks");
}

/// Collective. If it throws, it throws on all ranks.
template <class Body>
void run_on_first_rank(Group& group, Body body) {
  group.together([&] {
    if (group.rank() == 0) body();
  });
}

std::unique_ptr<Command> make_train_command();
std::unique_ptr<Command> make_predict_command();
std::unique_ptr<Command> make_inspect_command();
std::unique_ptr<Command> make_export_command();
std::unique_ptr<Command> make_quantize_command();
std::unique_ptr<Command> make_plan_command();
std::unique_ptr<Command> make_replay_command();
std::unique_ptr<Command> make_bench_command();

}  // namespace shardbag::program
