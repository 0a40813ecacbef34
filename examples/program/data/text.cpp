#include "examples/program/data/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "examples/program/data/decoder.h"

namespace shardbag::program {
namespace {

// Putting combining marks in order takes quadratic time, so longer text keeps its form.
constexpr size_t kLongestNormalized = 4096;
constexpr size_t kLongestShown = 60;

bool is_ascii(std::string_view text) {
  return std::all_of(text.begin(), text.end(), [](char c) { return (c & 0x80) == 0; });
}

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

/// The bytes of the first character, or a negative number if they are not UTF-8.
utf8proc_ssize_t character_length(std::string_view text) {
  utf8proc_int32_t character = 0;
  return utf8proc_iterate(bytes_of(text), std::ssize(text), &character);
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const utf8proc_ssize_t length = character_length(text);
    if (length < 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

/// The five bytes that the code page leaves out keep their Latin-1 meaning.
std::string from_windows_1252(std::string_view text) {
  static const std::array<std::string, 256> characters = [] {
    std::array<std::string, 256> all;
    for (size_t code = 0; code < all.size(); ++code) {
      const std::string byte(1, static_cast<char>(code));
      if (!Decoder("WINDOWS-1252").append(byte, all[code])) all[code] = "\xC2" + byte;
    }
    return all;
  }();
  std::string utf8;
  for (const char byte : text) utf8 += characters[static_cast<unsigned char>(byte)];
  return utf8;
}

std::string as_utf8(std::string_view text) {
  return is_utf8(text) ? std::string(text) : from_windows_1252(text);
}

std::string without_controls(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char c) { return c < ' ' || c == 0x7F; }, ' ');
  return std::string(trimmed(text));
}

std::string mapped(std::string_view text, int more_options) {
  std::string utf8 = as_utf8(text);
  if (utf8.size() > kLongestNormalized) return utf8;
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE |
                                                      UTF8PROC_COMPAT | more_options);
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(bytes_of(utf8), std::ssize(utf8), &result, options);
  if (size < 0) throw std::bad_alloc();
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(result, std::free);
  return std::string(trimmed({reinterpret_cast<const char*>(result), static_cast<size_t>(size)}));
}

}  // namespace

std::string normalized(std::string_view text) {
  return is_ascii(text) ? std::string(trimmed(text)) : mapped(text, 0);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::string folded(std::string_view text) {
  return is_ascii(text) ? lower_case(trimmed(text)) : mapped(text, UTF8PROC_CASEFOLD);
}

std::string name_key(std::string_view name) {
  std::string key = folded(printable(name));
  std::replace(key.begin(), key.end(), ' ', '_');
  return key;
}

std::string printable(std::string_view text) {
  return without_controls(normalized(text));
}

std::string shown(std::string_view text) {
  const std::string plain = without_controls(as_utf8(text));
  size_t end = 0;
  while (end < std::min(plain.size(), kLongestShown))
    end += character_length(std::string_view(plain).substr(end));
  return "'" + plain.substr(0, end) + (end < plain.size() ? "...'" : "'");
}

}  // namespace shardbag::program
