#include "examples/program/train/train_flags.h"

#include "kernels/names.h"
#include "kernels/require.h"

namespace shardbag::program {
namespace {

constexpr int64_t kMaxBatch = 1 << 24;
constexpr int64_t kMaxWidth = 1 << 16;

template <class T>
po::typed_value<T>* with_default(T& value, const char* name) {
  return po::value(&value)->value_name(name)->default_value(value, fmt::format("{}", value));
}

template <class T>
po::typed_value<std::vector<T>>* several(std::vector<T>& values, const char* name) {
  auto* flag = po::value(&values)->value_name(name)->multitoken();
  return values.empty() ? flag
                        : flag->default_value(values, fmt::format("{}", fmt::join(values, " ")));
}

void require_within(std::string_view flag, int64_t value, int64_t least, int64_t most) {
  require(value >= least && value <= most, "{} is {}, but must be from {} to {}", flag, value,
          least, most);
}

}  // namespace

void TrainFlags::declare_tables(po::options_description& flags) {
  auto add = flags.add_options();
  add("data", several(data, "FILE..."),
      "Criteo's tab-separated files, or CSV with a header; by default a generated click log");
  add("label", po::value(&hints.label)->value_name("COLUMN"),
      "the label column, if it is not named 'label'");
  add("positive", po::value(&hints.positive)->value_name("VALUE"),
      "the positive label, if it is not 1, true or yes");
  add("numeric", several(hints.numbers, "COLUMN..."), "read these columns as numbers");
  add("categorical", several(hints.categories, "COLUMN..."),
      "give these columns an embedding table");
  add("ignore", several(hints.ignored, "COLUMN..."), "do not learn from these columns");
  add("dim", with_default(dlrm.dim, "N"), "the width of the embeddings");
  add("rows", with_default(rows, "N"), "the rows that each column's values are hashed into");
  add("dtype", with_default(table_type, "TYPE"), "of the tables: fp32, fp16 or bf16");
  add("cache-size", po::value(&cache_size)->value_name("BYTES"),
      "keep the tables in slow memory, with a cache of this size on each rank, such as 512M");
  add("batch", with_default(batch, "N"), "samples in a step, over all ranks");
  add("optimizer", with_default(optimizer, "NAME"),
      "of the tables: sgd, adagrad, rowwise_adagrad, adam or rowwise_adam");
}

void TrainFlags::declare(po::options_description& flags) {
  declare_tables(flags);
  auto add = flags.add_options();
  add("eval", po::value(&eval)->value_name("FILE"), "measure AUC and log loss on this file");
  add("samples", with_default(generated_samples, "N"), "the size of the generated log");
  add("metrics", po::value(&metrics)->value_name("FILE"), "also write the results there, as JSON");

  add("model", with_default(model, "NAME"), "dlrm");
  add("bottom-mlp", several(dlrm.bottom_layers, "N..."), "the hidden layers that take the numbers");
  add("top-mlp", several(dlrm.top_layers, "N..."), "the hidden layers that take the interactions");
  add("plan", po::value(&plan)->value_name("FILE"),
      "which rank owns which rows; by default planned from the data");
  cache.declare(flags);

  add("epochs", with_default(epochs, "N"), "passes over the data");
  add("lr", with_default(learning_rate, "RATE"), "the tables' learning rate");
  add("dense-lr", with_default(dense_learning_rate, "RATE"),
      "the dense layers' learning rate, for Adagrad");
  add("seed", with_default(seed, "N"), "for start values and rounding");
}

ModelSettings TrainFlags::settings(const Options& options) const {
  require(model == "dlrm", "--model is '{}', but must be dlrm", model);
  require(!data.empty() || eval.empty(), "--eval needs --data");
  require_within("--samples", generated_samples, 1, INT64_MAX / 2);
  require_within("--rows", rows, 1, INT64_MAX);
  require_within("--epochs", epochs, 1, INT32_MAX);
  require_within("--batch", batch, 1, kMaxBatch);
  require_within("--seed", seed, 0, INT64_MAX);
  require_within("--dim", dlrm.dim, 1, kMaxWidth);
  for (const int width : dlrm.bottom_layers)
    require_within("a width of --bottom-mlp", width, 1, kMaxWidth);
  for (const int width : dlrm.top_layers)
    require_within("a width of --top-mlp", width, 1, kMaxWidth);
  require(dense_learning_rate >= 0 && dense_learning_rate <= 1e30,
          "--dense-lr is {}, but must be from 0 to 1e30", dense_learning_rate);

  ModelSettings settings{options, parse_name<DType>(table_type, "--dtype"), !cache_size.empty(),
                         dlrm, static_cast<float>(dense_learning_rate)};
  settings.embeddings.optimizer = {.kind = parse_name<OptimizerKind>(optimizer, "--optimizer"),
                                   .learning_rate = learning_rate};
  settings.embeddings.seed = seed;
  settings.embeddings.cache = cache.options();
  if (settings.cached) settings.embeddings.cache.bytes = parse_bytes(cache_size, "--cache-size");
  require(settings.cached || !plan.empty() || settings.embeddings.cache.folder.empty(),
          "--cache-dir needs --cache-size");
  if (!plan.empty()) settings.embeddings.plan = read_plan(plan);
  if (settings.cached) settings.embeddings.plan.cache_bytes = 0;
  return settings;
}

}  // namespace shardbag::program
