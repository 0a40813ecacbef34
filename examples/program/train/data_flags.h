#pragma once

#include "examples/program/command.h"
#include "examples/program/data/file_samples.h"
#include "examples/program/data/infer_schema.h"

namespace shardbag::program {

/// The flags that say which samples there are, and how they are read.
class DataFlags {
 public:
  std::vector<std::string> files;
  std::vector<std::string> eval;
  double holdout = 0;
  int64_t shuffle_buffer = kDefaultShuffleBuffer;
  int64_t generated_samples = 200000;

  void declare_training(po::options_description& flags);
  void declare_evaluation(po::options_description& flags);

  void check() const;
  [[nodiscard]] SchemaHints hints() const;

 private:
  SchemaHints hints_;
  std::vector<std::string> rows_;
  std::string decimal_ = "auto";
};

}  // namespace shardbag::program
