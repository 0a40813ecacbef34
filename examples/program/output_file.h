#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace shardbag::program {

/// Throws `InputError` if the file could not be written, or is one of the inputs. Commands call
/// this before they start, so that no work is lost to a mistyped path.
void check_output_file(const std::filesystem::path& file, const std::vector<std::string>& inputs);

/// Replaces the file all at once, so that a failure leaves what was there before.
void write_output_file(const std::filesystem::path& file, std::string_view text);

}  // namespace shardbag::program
