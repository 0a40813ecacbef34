#include "runtime/python/native/settings.h"

namespace shardbag::python {

void bind_checkpoints(nb::module_& module) {
  module.def("find_checkpoint", [](const std::filesystem::path& folder) {
    const std::optional<Checkpoint> found = without_gil([&] { return find_checkpoint(folder); });
    return found ? checkpoint_object(*found) : nb::none();
  });
  module.def("verify_checkpoint", [](const std::filesystem::path& folder) {
    return checkpoint_object(without_gil([&] { return verify_checkpoint(folder); }));
  });
  module.def("export_table", export_table, WithoutGil());
}

}  // namespace shardbag::python
