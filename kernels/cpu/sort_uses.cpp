#include "kernels/cpu/sort_uses.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/cpu/threads.h"

namespace shardbag::cpu {

Use* sort_uses(Use* uses, Use* spare, int64_t size, int64_t row_count, int threads,
               uint32_t* counts) {
  if (size < 2 || row_count < 2) return uses;
  const int64_t row_bits = std::bit_width(static_cast<uint64_t>(row_count - 1));
  // A pass costs as much for each possible digit as for each use, so few uses take short digits.
  const int64_t most_bits =
      std::clamp<int64_t>(std::bit_width(static_cast<uint64_t>(size)), 4, kMaxDigitBits);
  const int64_t digit_bits = ceil_div(row_bits, ceil_div(row_bits, most_bits));
  const uint64_t digits = uint64_t{1} << digit_bits;

  const auto for_each_block = [&](auto body) {
    parallel_for(threads, threads, [&](int64_t block, int) {
      body(size * block / threads, size * (block + 1) / threads, counts + block * kCountsPerThread);
    });
  };
  for (int64_t shift = 0; shift < row_bits; shift += digit_bits) {
    const auto digit_of = [=](const Use& use) { return use.row >> shift & (digits - 1); };
    for_each_block([=](int64_t begin, int64_t end, uint32_t* count) {
      std::fill_n(count, digits, 0);
      for (int64_t i = begin; i < end; ++i) ++count[digit_of(uses[i])];
    });
    uint32_t placed = 0;
    for (uint64_t digit = 0; digit < digits; ++digit) {
      for (int64_t block = 0; block < threads; ++block) {
        uint32_t& count = counts[block * kCountsPerThread + digit];
        count = std::exchange(placed, placed + count);
      }
    }
    for_each_block([=](int64_t begin, int64_t end, uint32_t* next) {
      for (int64_t i = begin; i < end; ++i) spare[next[digit_of(uses[i])]++] = uses[i];
    });
    std::swap(uses, spare);
  }
  return uses;
}

}  // namespace shardbag::cpu
