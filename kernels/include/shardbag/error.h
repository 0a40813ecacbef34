#pragma once

#include <stdexcept>
#include <string>

namespace shardbag {

/// A failure while running, such as memory that ran out or a peer that did not answer.
class Error : public std::runtime_error {
 public:
  enum class Reach { this_rank, every_rank };

  explicit Error(const std::string& message, Reach reach = Reach::this_rank)
      : std::runtime_error(message), reach_(reach) {}

  /// True if all ranks threw this error from the same call, so that none is left waiting.
  [[nodiscard]] bool on_every_rank() const noexcept { return reach_ == Reach::every_rank; }

 private:
  Reach reach_;
};

/// A bad argument, batch or file. The call that throws it has changed no row.
class InputError : public Error {
 public:
  using Error::Error;
};

}  // namespace shardbag
