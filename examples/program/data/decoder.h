#pragma once

#include <iconv.h>

#include <cerrno>
#include <cstdint>
#include <string>
#include <string_view>

#include "shardbag/error.h"

namespace shardbag::program {

/// Turns a stream in another encoding into UTF-8.
class Decoder {
 public:
  explicit Decoder(const char* encoding) : handle_(iconv_open("UTF-8", encoding)) {
    if (reinterpret_cast<std::intptr_t>(handle_) == -1)
      throw Error(std::string("this system's iconv cannot read ") + encoding);
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { iconv_close(handle_); }

  /// Keeps a character that is cut off for the next call. False if the bytes are not valid.
  bool append(std::string_view bytes, std::string& text) {
    constexpr std::size_t kMostGrowth = 3;
    pending_ += bytes;
    char* in = pending_.data();
    std::size_t in_left = pending_.size();
    std::size_t out_left = in_left * kMostGrowth;
    text.resize(text.size() + out_left);
    char* out = text.data() + text.size() - out_left;
    const bool is_valid =
        iconv(handle_, &in, &in_left, &out, &out_left) != SIZE_MAX || errno == EINVAL;
    text.resize(text.size() - out_left);
    pending_.erase(0, pending_.size() - in_left);
    return is_valid;
  }

  [[nodiscard]] bool is_within_character() const { return !pending_.empty(); }

 private:
  iconv_t handle_;
  std::string pending_;
};

}  // namespace shardbag::program
