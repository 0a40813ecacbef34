#pragma once

#include <string>

namespace shardbag {

/// `text` as a JSON string. Throws `InputError` if it is not UTF-8.
std::string json_quoted(const std::string& text);

}  // namespace shardbag
