// The words that stand for enumerators in files, flags and messages.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include <fmt/format.h>

#include "shardbag/cache.h"
#include "shardbag/error.h"
#include "shardbag/optimizer.h"
#include "shardbag/types.h"

namespace shardbag {

/// Each enumeration has an overload that lists its names in order.
constexpr auto names_of(DType /*tag*/) {
  return std::to_array<std::string_view>(
      {"fp32", "fp16", "bf16", "int32", "int64", "int8", "int4"});
}
constexpr auto names_of(CachePolicy /*tag*/) {
  return std::to_array<std::string_view>({"lru", "lfu"});
}
constexpr auto names_of(Device /*tag*/) {
  return std::to_array<std::string_view>({"cpu", "cuda"});
}
constexpr auto names_of(OnBadId /*tag*/) {
  return std::to_array<std::string_view>({"error", "skip", "row0"});
}
constexpr auto names_of(OptimizerKind /*tag*/) {
  return std::to_array<std::string_view>(
      {"sgd", "adagrad", "rowwise_adagrad", "adam", "rowwise_adam"});
}
constexpr auto names_of(Rounding /*tag*/) {
  return std::to_array<std::string_view>({"stochastic", "nearest"});
}

template <class Enum>
std::string_view name_of(Enum value) {
  return names_of(value).at(static_cast<std::size_t>(value));
}

/// `what` says in an error where the name came from.
template <class Enum>
Enum parse_name(std::string_view name, std::string_view what) {
  const auto names = names_of(Enum{});
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) {
    throw InputError(
        fmt::format("{} is '{}', but must be one of: {}", what, name, fmt::join(names, ", ")));
  }
  return static_cast<Enum>(found - names.begin());
}

}  // namespace shardbag
