// After a failure that not all ranks had, a peer may be frozen or may still wait for this rank.
// `MPI_Finalize` would then never return, even if Python code has caught the error.
#pragma once

#include <atomic>

#include "runtime/python/native/bindings.h"

namespace shardbag::python {

inline std::atomic<bool> peers_may_be_lost = false;

/// Makes a call of an instance without the GIL, and notes such a failure.
template <class Body>
auto call_runtime(Body body) {
  try {
    return without_gil(body);
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    if (!error.on_every_rank()) peers_may_be_lost = true;
    throw;
  }
}

}  // namespace shardbag::python
