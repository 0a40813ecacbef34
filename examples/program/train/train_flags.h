#pragma once

#include "examples/program/cache_flags.h"
#include "examples/program/data/schema.h"
#include "examples/program/train/click_model.h"

namespace shardbag::program {

struct TrainFlags {
  std::vector<std::string> data;
  std::string eval;
  SchemaHints hints;
  int64_t generated_samples = 200000;

  std::string model = "dlrm";
  DlrmShape dlrm;
  int64_t rows = 100000;
  std::string table_type = "fp32";
  std::string plan;
  std::string cache_size;
  CacheFlags cache;

  int epochs = 1;
  int64_t batch = 128;
  std::string optimizer = "rowwise_adagrad";
  double learning_rate = 0.02;
  double dense_learning_rate = 0.05;
  int64_t seed = 0;
  std::string metrics;

  void declare(po::options_description& flags);
  /// Only those that decide what the tables are and what is asked of them.
  void declare_tables(po::options_description& flags);

  /// Checks the flags, and adds the model's to the device's options.
  [[nodiscard]] ModelSettings settings(const Options& options) const;
};

}  // namespace shardbag::program
