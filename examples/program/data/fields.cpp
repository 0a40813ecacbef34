#include "examples/program/data/fields.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include <fmt/format.h>

namespace shardbag::program {

namespace {

std::optional<double> parse_plain(std::string_view field, char delimiter) {
  std::string with_point;
  if (delimiter == ';') {
    const size_t point = field.find('.');
    const bool may_group_thousands =
        point != 0 && point <= 4 && field.size() == point + 4 && field[0] != '0';
    if (may_group_thousands) return std::nullopt;
    with_point = field;
    std::replace(with_point.begin(), with_point.end(), ',', '.');
    field = with_point;
  }
  if (field.starts_with('+')) field.remove_prefix(1);
  double number = 0;
  const auto [end, problem] = std::from_chars(field.data(), field.data() + field.size(), number);
  if (problem != std::errc() || end != field.data() + field.size() || !std::isfinite(number))
    return std::nullopt;
  return number;
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

bool is_missing(std::string_view field) {
  constexpr auto kSpellings = std::to_array<std::string_view>(
      {"?", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"});
  if (field.empty()) return true;
  if (field.size() > 4 || (field.back() >= '0' && field.back() <= '9')) return false;
  return std::find(kSpellings.begin(), kSpellings.end(), lower_case(field)) != kSpellings.end();
}

std::optional<double> parse_number(std::string_view field, char delimiter) {
  constexpr std::string_view kTypesetMinus = "\u2212";
  if (field.starts_with(kTypesetMinus)) {
    const std::string plain = "-" + std::string(field.substr(kTypesetMinus.size()));
    return parse_plain(plain, delimiter);
  }
  return parse_plain(field, delimiter);
}

double compress(double number) {
  return std::copysign(std::log1p(std::abs(number)), number);
}

std::string canonical_label(std::string_view field, char delimiter) {
  if (field == "0" || field == "1") return std::string(field);
  const std::optional<double> number = parse_number(field, delimiter);
  return number ? fmt::format("{}", *number + 0.0) : lower_case(field);
}

int64_t category_row(std::string_view field, int64_t rows) {
  if (is_missing(field)) field = {};
  const size_t point = field.find_first_not_of("-0123456789");
  if (point != 0 && point != std::string_view::npos &&
      (field[point] == '.' || field[point] == ',') && field.substr(point + 1) == "0") {
    field = field.substr(0, point);
  }
  return static_cast<int64_t>(XXH3_64bits(field.data(), field.size()) %
                              static_cast<uint64_t>(rows));
}

}  // namespace shardbag::program
