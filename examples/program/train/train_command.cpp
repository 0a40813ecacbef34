#include "examples/program/data/delimited_files.h"
#include "examples/program/data/generated_clicks.h"
#include "examples/program/device_flags.h"
#include "examples/program/output_file.h"
#include "examples/program/plan/from_samples.h"
#include "examples/program/train/train_flags.h"
#include "examples/program/train/training_loop.h"
#include "kernels/cache_engine.h"
#include "kernels/names.h"
#include "kernels/require.h"

namespace shardbag::program {
namespace {

// DLRM multiplies every pair of columns.
constexpr size_t kMaxCategories = 4096;

struct Data {
  SampleShape shape;
  std::unique_ptr<SampleSource> training;
  std::unique_ptr<SampleSource> evaluation;
};

Data generate_data(const TrainFlags& flags) {
  const int64_t count = flags.generated_samples;
  return {GeneratedClicks::shape(flags.rows),
          std::make_unique<GeneratedClicks>(flags.rows, 0, count),
          std::make_unique<GeneratedClicks>(flags.rows, count, ceil_div(count, 10))};
}

void print_roles(const Schema& schema) {
  fmt::print(stderr, "label: {} (positive: {})\n", schema.names_with(Role::label)[0],
             schema.positive);
  for (const auto& [role, word] : {std::pair(Role::number, "numeric"),
                                   {Role::category, "categorical"},
                                   {Role::ignored, "ignored"}}) {
    const std::vector<std::string> names = schema.names_with(role);
    if (!names.empty()) fmt::print(stderr, "{}: {}\n", word, fmt::join(names, ", "));
  }
}

Data open_data(Group& group, const TrainFlags& flags) {
  Schema schema;
  group.together([&] {
    if (group.rank() == 0) schema = infer_schema(flags.data[0], flags.hints);
  });
  share_schema(group, schema);
  Data data{DelimitedFiles::shape(schema, flags.rows), nullptr, nullptr};
  group.together([&] {
    data.training = std::make_unique<DelimitedFiles>(flags.data, schema, flags.rows);
    if (!flags.eval.empty())
      data.evaluation =
          std::make_unique<DelimitedFiles>(std::vector{flags.eval}, schema, flags.rows);
  });
  if (group.rank() == 0) print_roles(schema);
  return data;
}

void print_cache(const Options& options) {
  const CacheOptions& cache = options.cache;
  fmt::print(
      stderr, "cache: {} a rank, {}, in front of {}\n", format_bytes(cache.bytes),
      name_of(cache.policy),
      options.device == Device::cuda ? "pinned host memory" : "files in " + cache_folder(cache));
}

void report(const TrainingResult& result, bool evaluated, const std::optional<CacheStats>& cache,
            const std::string& metrics_file) {
  const Metrics& metrics = result.metrics;
  fmt::print("Trained on {} samples an epoch, in {} steps, at {:.0f} samples/s.\n",
             result.train_samples, result.steps, result.samples_per_second);
  fmt::print(
      "AUC {}, log loss {:.4f}, on {} {}.\n",
      metrics.auc ? fmt::format("{:.4f}", *metrics.auc) : "undefined (all labels are the same)",
      metrics.log_loss, metrics.samples,
      evaluated ? "evaluation samples" : "training samples, each predicted before its step");
  if (cache) {
    fmt::print("Cache: {} hits, {} misses, {} evictions, {} read, {} written back.\n", cache->hits,
               cache->misses, cache->evictions, format_bytes(cache->bytes_read),
               format_bytes(cache->bytes_written));
  }
  if (metrics_file.empty()) return;
  std::fflush(stdout);
  write_output_file(
      metrics_file,
      fmt::format(
          R"({{"train_samples": {}, "eval_samples": {}, "steps": {}, "auc": {}, "log_loss": {}, "samples_per_second": {:.1f}{}}})"
          "\n",
          result.train_samples, evaluated ? metrics.samples : 0, result.steps,
          metrics.auc ? fmt::format("{}", *metrics.auc) : "null", metrics.log_loss,
          result.samples_per_second, cache ? ", " + json_members(*cache) : ""));
}

class TrainCommand final : public Command {
 public:
  [[nodiscard]] std::string usage() const override {
    return "Usage: [mpirun -np RANKS] shardbag train [--data FILE... [--eval FILE]] [FLAGS]\n\n"
           "Trains a DLRM whose embedding tables are sharded over the ranks, and measures it.\n";
  }

  void declare(po::options_description& flags,
               po::positional_options_description& /*positional*/) override {
    flags_.declare(flags);
    device_.declare(flags);
  }

  void run(Group& group) override {
    const Options options = device_.resolve(group);
    ModelSettings settings;
    group.together([&] {
      settings = flags_.settings(options);
      std::vector<std::string> inputs = flags_.data;
      inputs.insert(inputs.end(), {flags_.eval, flags_.plan});
      if (group.rank() == 0 && !flags_.metrics.empty()) check_output_file(flags_.metrics, inputs);
    });
    const Data data = flags_.data.empty() ? generate_data(flags_) : open_data(group, flags_);
    const BatchSlice slice = BatchSlice::of_rank(flags_.batch, group.rank(), group.size());
    const size_t tables = data.shape.categories.size();
    group.together([&] {
      require(tables <= kMaxCategories, "DLRM takes up to {} categorical columns, not {}",
              kMaxCategories, tables);
      require((slice.end - slice.begin) * std::ssize(data.shape.categories) <= kMaxIdsPerStep,
              "--batch {} gives a rank more than {} ids in a step", flags_.batch, kMaxIdsPerStep);
    });

    if (flags_.plan.empty())
      settings.embeddings.plan =
          plan_for_job(group, *data.training, data.shape, settings, flags_.batch);
    ClickModel model(group, data.shape, settings, slice.end - slice.begin);
    if (group.rank() == 0) {
      fmt::print(stderr, "DLRM with {} tables of {} rows by {}, on {} {} {} over {}\n", tables,
                 flags_.rows, flags_.dlrm.dim, group.size(), name_of(options.device),
                 group.size() == 1 ? "rank" : "ranks", name_of(model.embeddings().transport()));
      if (settings.cached) print_cache(settings.embeddings);
    }
    const TrainingResult result = train_and_evaluate(group, model, slice, flags_.epochs,
                                                     *data.training, data.evaluation.get());
    std::optional<CacheStats> cache;
    const Plan& plan = settings.embeddings.plan;
    if (settings.cached || plan.cache_bytes > 0)
      cache = total_cache_stats(group, model.embeddings(),
                                ClickModel::tables_for(data.shape, settings));
    group.together([&] {
      if (group.rank() == 0) report(result, data.evaluation != nullptr, cache, flags_.metrics);
    });
  }

 private:
  TrainFlags flags_;
  DeviceFlags device_;
};

}  // namespace

std::unique_ptr<Command> make_train_command() {
  return std::make_unique<TrainCommand>();
}

}  // namespace shardbag::program
