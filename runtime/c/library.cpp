// The last error, and the calls that describe the library itself.
#include "runtime/c/status.h"
#include "shardbag/types.h"
#include "shardbag/version.h"

namespace shardbag::c {
namespace {

struct LastError {
  std::exception_ptr owner_of_text{};  ///< A copy of the text could fail for want of memory.
  const char* text = "";
  bool on_every_rank = false;
};

thread_local LastError last_error;

}  // namespace

shardbag_status remember(const std::exception_ptr& failure) noexcept {
  last_error = {.owner_of_text = failure, .text = "an unknown failure"};
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    last_error.text = error.what();
    last_error.on_every_rank = error.on_every_rank();
    if (dynamic_cast<const InputError*>(&error) != nullptr) return SHARDBAG_BAD_INPUT;
  } catch (const std::bad_alloc&) {
    last_error.text = "out of host memory";
  } catch (const std::exception& error) {
    last_error.text = error.what();
  } catch (...) {
  }
  return SHARDBAG_FAILED;
}

extern "C" {

const char* shardbag_last_error() {
  return last_error.text;
}

int shardbag_last_error_is_on_every_rank() {
  return last_error.on_every_rank ? 1 : 0;
}

const char* shardbag_version() {
  return version().data();  // It views a literal, which ends in a zero.
}

shardbag_status shardbag_build_description(const char** text) {
  return status_of([&] {
    thread_local std::string description;
    description = build_description();
    *not_null(text, "text") = description.c_str();
  });
}

int shardbag_gpu_count() {
  int count = 0;
  status_of([&] { count = gpu_count(); });
  return count;
}

}  // extern "C"
}  // namespace shardbag::c
