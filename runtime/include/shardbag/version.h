#pragma once

#include <string>
#include <string_view>

namespace shardbag {

/// The library's release, such as "0.1.0".
std::string_view version();

/// For people to read: the version, the back ends and transports that were built, and the vector
/// instructions that this CPU's kernels use. Each has a line, and the last has no newline.
std::string build_description();

}  // namespace shardbag
