#include "runtime/python/native/instance.h"
#include "runtime/python/native/settings.h"

namespace shardbag::python {
namespace {

template <class... Arguments>
auto forwarded(void (Embeddings::*call)(Arguments...)) {
  return [call](Instance& self, Arguments... arguments) { (self.get().*call)(arguments...); };
}

void update(Instance& instance, uintptr_t stream) {
  instance.get().update(stream_at(stream));
}

int64_t total_samples_of(Instance& instance) {
  return instance.get().total_samples();
}

std::vector<int64_t> stats_of(Instance& instance) {
  const Stats stats = instance.get().stats();
  return {stats.updates,           stats.ids,           stats.bad_ids, stats.id_bytes_sent,
          stats.vector_bytes_sent, stats.buffer_growths};
}

std::vector<int64_t> cache_stats_of(Instance& instance, std::string_view table) {
  const CacheStats stats = instance.get().cache_stats(table);
  return {stats.hits, stats.misses, stats.evictions, stats.bytes_read, stats.bytes_written};
}

auto stage_times_of(Instance& instance) {
  std::vector<std::pair<std::string_view, std::pair<int64_t, double>>> times;
  for (const StageTime& stage : instance.get().stage_times())
    times.push_back({stage.name, {stage.calls, stage.seconds}});
  return times;
}

std::pair<int64_t, int64_t> owned_rows_of(Instance& instance, std::string_view table) {
  const RowRange rows = instance.get().owned_rows(table);
  return {rows.begin, rows.end};
}

}  // namespace

void bind_embeddings(nb::module_& module) {
  // None must reach the checks, which fail on every rank and name the argument.
  const auto any = nb::arg().none();
  const nb::arg plain;
  nb::class_<Instance>(module, "Instance")
      .def(nb::init<MPI_Fint, nb::handle, nb::handle, nb::handle>(), plain, any, any, any)
      .def("look_up", &Instance::look_up, plain, any, any, plain, plain)
      .def("prefetch", &Instance::prefetch)
      .def("forward_prefetched", &Instance::forward_prefetched, any, any, plain)
      .def("backward", &Instance::backward, any, any, any, plain, plain)
      .def("read_rows", &Instance::read_rows)
      .def("write_rows", &Instance::write_rows, plain, plain, any)
      .def("save", &Instance::save, plain, any, plain, any)
      .def("load", &Instance::load)
      .def("abandon", &Instance::abandon)
      .def("plan", [](Instance& self) { return plan_object(self.get().plan()); })
      .def("pooled_width", [](Instance& self) { return self.get().pooled_width(); })
      .def("transport", [](Instance& self) { return name_of(self.get().transport()); })
      .def("owned_rows", owned_rows_of)
      // Even a query may wait for another thread's call.
      .def("update", update, WithoutGil())
      .def("wait", forwarded(&Embeddings::wait), WithoutGil())
      .def("set_learning_rate", forwarded(&Embeddings::set_learning_rate), WithoutGil())
      .def("import_table", forwarded(&Embeddings::import_table), WithoutGil())
      .def("total_samples", total_samples_of, WithoutGil())
      .def("stats", stats_of, WithoutGil())
      .def("cache_stats", cache_stats_of, WithoutGil())
      .def("stage_times", stage_times_of, WithoutGil());
}

}  // namespace shardbag::python
