#pragma once

#include "kernels/backend.h"

namespace shardbag::cpu {

std::unique_ptr<CacheEngine> make_cache_engine(Backend& backend, int threads);

}  // namespace shardbag::cpu
