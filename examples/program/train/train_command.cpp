#include "examples/program/device_flags.h"
#include "examples/program/output_file.h"
#include "examples/program/plan/from_samples.h"
#include "examples/program/train/train_flags.h"
#include "examples/program/train/training_data.h"
#include "examples/program/train/training_loop.h"
#include "kernels/cache_engine.h"
#include "kernels/names.h"
#include "kernels/require.h"

namespace shardbag::program {
namespace {

TrainingData open_data(Group& group, const TrainFlags& flags) {
  if (flags.data.files.empty()) return generate_training_data(flags.data);
  const Schema schema = infer_shared_schema(group, flags.data);
  TrainingData data;
  group.together([&] { data = open_training_data(flags.data, schema, flags.seed); });
  if (group.rank() == 0) fmt::print(stderr, "{}{}", data.notes, schema.describe());
  return data;
}

void print_model(const SampleShape& shape, const ModelSettings& settings, int ranks,
                 TransportKind transport) {
  double rows = 0;
  for (const TableShape& table : shape.tables) rows += static_cast<double>(table.rows);
  fmt::print(stderr, "{} with {} {} of {:.0f} rows in all by {}, on {} {} {} over {}\n",
             settings.kind == ModelKind::fm ? "FM" : "DLRM", shape.tables.size(),
             shape.tables.size() == 1 ? "table" : "tables", rows, settings.dim, ranks,
             name_of(settings.embeddings.device), ranks == 1 ? "rank" : "ranks",
             name_of(transport));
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
           "Trains a click model whose embedding tables are sharded over the ranks, and measures "
           "it.\n";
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
      std::vector<std::string> inputs = flags_.data.files;
      inputs.insert(inputs.end(), flags_.data.eval.begin(), flags_.data.eval.end());
      inputs.push_back(flags_.plan);
      if (group.rank() == 0 && !flags_.metrics.empty()) check_output_file(flags_.metrics, inputs);
    });
    const TrainingData data = open_data(group, flags_);
    const BatchSlice slice = BatchSlice::of_rank(flags_.batch, group.rank(), group.size());
    const auto backend = make_backend(group, options.device, options.gpu, options.threads);
    if (flags_.plan.empty())
      settings.embeddings.plan =
          plan_for_job(group, *backend, *data.training, data.shape, settings, flags_.batch);
    ClickModel model(group, *backend, data.shape, settings, slice.end - slice.begin);
    if (group.rank() == 0) {
      print_model(data.shape, settings, group.size(), model.embeddings().transport());
      if (settings.cached) print_cache(settings.embeddings);
    }
    const TrainingResult result = train_and_evaluate(group, model, slice, flags_.epochs,
                                                     *data.training, data.evaluation.get());
    std::optional<CacheStats> cache;
    const Plan& plan = settings.embeddings.plan;
    if (settings.cached || plan.cache_bytes > 0)
      cache = total_cache_stats(group, model.embeddings(), tables_for(data.shape, settings));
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
