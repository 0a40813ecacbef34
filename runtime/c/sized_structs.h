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

inline void check_struct_size(size_t size, std::string_view name) {
  // Far above any real struct, and far below most values that were never set.
  constexpr size_t kLargest = 4096;
  require(size >= sizeof(size_t) && size <= kLargest && size % sizeof(size_t) == 0,
          "{} has a struct_size of {}, but it must be the struct's sizeof", name, size);
}

/// Members that the caller's struct lacks come from `defaults`. Those that only it has must be 0.
template <class Struct>
Struct read_struct(const Struct* given, std::string_view name, Struct defaults = {}) {
  const auto* bytes = reinterpret_cast<const char*>(not_null(given, name));
  size_t size = 0;
  std::memcpy(&size, bytes, sizeof size);
  check_struct_size(size, name);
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
  check_struct_size(size, name);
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
