// What the text of one field means.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace shardbag::program {

std::string lower_case(std::string_view text);

/// Empty, or one of the usual ways to write "missing".
bool is_missing(std::string_view field);

/// A finite number. Files with semicolons between fields may write it with a decimal comma.
/// There `1.234` could mean two things, and is no number.
std::optional<double> parse_number(std::string_view field, char delimiter);

/// Tames counts that span many orders of magnitude, and keeps the sign.
double compress(double number);

/// One spelling for each label: no capitals, and `1` for `+1` or `1.0`.
std::string canonical_label(std::string_view field, char delimiter);

/// The same on every machine. `5.0` is `5`, and all ways to write "missing" are one value.
std::int64_t category_row(std::string_view field, std::int64_t rows);

}  // namespace shardbag::program
