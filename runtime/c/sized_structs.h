// Structs that begin with their size, and so may be older or newer than the library's.
//
// None may end in padding: a member added there would not change the size, and so would be read
// from callers that never set it.
#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "runtime/c/status.h"

namespace shardbag::c {

/// A struct's size in the first release that had it. No header ever gave a smaller one, so that is
/// a mistake, such as the `sizeof` of a pointer. These never change.
template <class Struct>
inline constexpr size_t kFirstSize = 0;
// clang-format off
template <> inline constexpr size_t kFirstSize<shardbag_table> = 48;
template <> inline constexpr size_t kFirstSize<shardbag_feature> = 32;
template <> inline constexpr size_t kFirstSize<shardbag_options> = 160;
template <> inline constexpr size_t kFirstSize<shardbag_batch> = 88;
template <> inline constexpr size_t kFirstSize<shardbag_outputs> = 48;
template <> inline constexpr size_t kFirstSize<shardbag_gradients> = 64;
template <> inline constexpr size_t kFirstSize<shardbag_stats> = 56;
template <> inline constexpr size_t kFirstSize<shardbag_cache_stats> = 48;
template <> inline constexpr size_t kFirstSize<shardbag_stage_time> = 32;
template <> inline constexpr size_t kFirstSize<shardbag_attachment> = 32;
template <> inline constexpr size_t kFirstSize<shardbag_save_options> = 32;
template <> inline constexpr size_t kFirstSize<shardbag_checkpoint_info> = 80;
// clang-format on

template <class Struct>
void check_struct_size(size_t size, std::string_view name) {
  static_assert(kFirstSize<Struct> > 0 && kFirstSize<Struct> <= sizeof(Struct));
  // Far above any real struct, and far below most values that were never set.
  constexpr size_t kLargest = 4096;
  require(size >= kFirstSize<Struct> && size <= kLargest && size % sizeof(size_t) == 0,
          "{} has a struct_size of {}, but it must be the struct's sizeof", name, size);
}

/// Members that the caller's struct lacks come from `defaults`. Those that only it has must be 0.
template <class Struct>
Struct read_struct(const Struct* given, std::string_view name, Struct defaults = {}) {
  const auto* bytes = reinterpret_cast<const char*>(not_null(given, name));
  size_t size = 0;
  std::memcpy(&size, bytes, sizeof size);
  check_struct_size<Struct>(size, name);
  const size_t known = std::min(size, sizeof(Struct));
  require(std::all_of(bytes + known, bytes + size, [](char byte) { return byte == 0; }),
          "{} sets members that this release of Shardbag does not have", name);
  std::memcpy(&defaults, bytes, known);
  return defaults;
}

/// The first element's size is the array's stride.
template <class Struct>
std::vector<Struct> read_structs(const Struct* first, size_t count, std::string_view name) {
  std::vector<Struct> structs;
  const auto* next = reinterpret_cast<const char*>(first);
  for (size_t i = 0; i < count; ++i) {
    const std::string element = fmt::format("{}[{}]", name, i);
    structs.push_back(read_struct(reinterpret_cast<const Struct*>(next), element));
    require(structs[i].struct_size == structs[0].struct_size,
            "{} has another struct_size than {}[0]", element, name);
    next += structs[0].struct_size;
  }
  return structs;
}

/// Writes exactly `size` bytes: as much of `value` as fits, and then zeros.
template <class Struct>
void write_struct(Struct value, Struct* out, size_t size, std::string_view name) {
  check_struct_size<Struct>(size, name);
  value.struct_size = size;
  std::memset(not_null(out, name), 0, size);
  std::memcpy(out, &value, std::min(size, sizeof(Struct)));
}

/// For a struct whose size the caller has set.
template <class Struct>
void write_struct(const Struct& value, Struct* out, std::string_view name) {
  size_t size = 0;
  std::memcpy(&size, not_null(out, name), sizeof size);
  write_struct(value, out, size, name);
}

}  // namespace shardbag::c
