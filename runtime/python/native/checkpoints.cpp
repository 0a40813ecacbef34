#include "runtime/python/native/settings.h"

namespace shardbag::python {
namespace {

nb::object find_in(nb::handle folder) {
  const std::filesystem::path path = read_path(folder, "folder");
  const std::optional<Checkpoint> found = without_gil([&] { return find_checkpoint(path); });
  return found ? checkpoint_object(*found) : nb::none();
}

nb::object verify_in(nb::handle folder) {
  const std::filesystem::path path = read_path(folder, "folder");
  return checkpoint_object(without_gil([&] { return verify_checkpoint(path); }));
}

void export_from(nb::handle folder, nb::handle table, nb::handle file) {
  const std::filesystem::path source = read_path(folder, "folder");
  const std::string name = read_table_name(table);
  const std::filesystem::path target = read_path(file, "file");
  without_gil([&] { export_table(source, name, target); });
}

}  // namespace

void bind_checkpoints(nb::module_& module) {
  module.def("find_checkpoint", find_in, kAny);
  module.def("verify_checkpoint", verify_in, kAny);
  module.def("export_table", export_from, kAny, kAny, kAny);
}

}  // namespace shardbag::python
