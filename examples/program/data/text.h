// Unicode as people's files have it.
#pragma once

#include <string>
#include <string_view>

namespace shardbag::program {

constexpr bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

constexpr bool is_digits(std::string_view text) {
  for (const char c : text) {
    if (!is_digit(c)) return false;
  }
  return !text.empty();
}

constexpr std::string_view trimmed(std::string_view text) {
  const auto is_space = [](char c) { return c == ' ' || c == '\t' || c == '\n'; };
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

/// It changes only ASCII letters.
std::string lower_case(std::string_view text);

/// Valid UTF-8 in normal form KC, trimmed. Text that is not UTF-8 is taken as Windows-1252.
std::string normalized(std::string_view text);

/// Likewise, and without letter case.
std::string folded(std::string_view text);

/// Equal for all spellings of a column's name: it has no letter case, and `_` for a space.
std::string name_key(std::string_view name);

/// Normalized, with spaces for control characters, so that a terminal shows it as text.
std::string printable(std::string_view text);

/// The start of a user's text in quotes, for a message.
std::string shown(std::string_view text);

}  // namespace shardbag::program
