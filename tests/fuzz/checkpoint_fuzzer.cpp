// The input is the manifest of a copy of the checkpoint in tests/data/replay-v1.
#include <nlohmann/json.hpp>

#include "runtime/checkpoint/folder.h"
#include "tests/fuzz/scratch.h"

namespace {

using namespace shardbag;

/// Otherwise no changed manifest would get past its checksum to the code that trusts it.
std::string with_right_checksum(const std::string& text) {
  const std::string checksum = checksum_of(JsonInput::parse(text, "").canonical_without("xxh3"));
  nlohmann::json manifest = nlohmann::json::parse(text);
  manifest["xxh3"] = checksum;
  return manifest.dump();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  test::TempFolder& scratch = test::scratch();
  const fs::path folder = scratch.path("checkpoint");
  if (!fs::exists(folder)) fs::copy(require_checkpoint(SHARDBAG_TEST_DATA "/replay-v1"), folder);
  try {
    scratch.write("checkpoint/manifest.json", with_right_checksum({data, size}));
    const Checkpoint checkpoint = find_checkpoint(folder).value();
    export_table(folder, checkpoint.tables.back().name, scratch.path("table.npy"));
    verify_checkpoint(folder);
  } catch (const InputError&) {
  }
  return 0;
}
