#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/packets.cuh"
#include "kernels/cuda/row_kernels.h"

namespace shardbag::cuda {
namespace {

template <class To, class From>
__device__ void convert_packet(const From* from, To* to) {
  const auto given = Packet<From, kFloatsPerPacket>::load(from);
  Packet<To, kFloatsPerPacket> converted;
  for (int c = 0; c < kFloatsPerPacket; ++c) converted[c] = narrow<To>(widen(given[c]));
  converted.store(to);
}

__global__ void convert_packets(Conversion conversion) {
  const int64_t i = thread_number() * kFloatsPerPacket;
  if (i >= conversion.count) return;
  with_element_type(conversion.type, [&](auto element) {
    auto* stored = static_cast<decltype(element)*>(conversion.stored) + i;
    if (conversion.narrows) {
      convert_packet(conversion.floats + i, stored);
    } else {
      convert_packet(stored, conversion.floats + i);
    }
  });
}

}  // namespace

void convert(Queue& queue, const Conversion& conversion) {
  launch(convert_packets, conversion.count / kFloatsPerPacket, queue.stream(), conversion);
}

void preload_convert() {
  preload(convert_packets);
}

}  // namespace shardbag::cuda
