#include "examples/program/command.h"
#include "shardbag/checkpoint.h"

namespace shardbag::program {
namespace {

class ExportCommand final : public Command {
 public:
  [[nodiscard]] std::string usage() const override {
    return "Usage: shardbag export CHECKPOINT --table NAME --out FILE\n\n"
           "Writes one table's weights, unsharded.\n";
  }

  void declare(po::options_description& flags,
               po::positional_options_description& positional) override {
    declare_checkpoint(flags, positional, folder_);
    declare_timeout(flags);
    auto add = flags.add_options();
    add("table", po::value(&table_)->required()->value_name("NAME"),
        "as 'shardbag inspect' lists it");
    add("out", po::value(&file_)->required()->value_name("FILE"), "ending in .safetensors or .npy");
  }

  void run(Group& group) override {
    run_on_first_rank(group, [this] { export_table(folder_, table_, file_); });
  }

 private:
  std::string folder_;
  std::string table_;
  std::string file_;
};

}  // namespace

std::unique_ptr<Command> make_export_command() {
  return std::make_unique<ExportCommand>();
}

}  // namespace shardbag::program
