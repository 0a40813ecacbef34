#pragma once

#include <memory>
#include <string>

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/positional_options.hpp>
#include <boost/program_options/value_semantic.hpp>

#include "comm/group.h"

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
};

std::unique_ptr<Command> make_train_command();
std::unique_ptr<Command> make_plan_command();
std::unique_ptr<Command> make_replay_command();

}  // namespace shardbag::program
