// Collective operations of a whole warp. Every lane must make the same calls.
#pragma once

#include "common/memory.cuh"

namespace ge {

constexpr u32 all_lanes = ~0u;

struct Warp {
  u32 lane;
  // This warp's shared memory. Whoever writes it synchronises the warp after the last read.
  u8* scratch;

  template <class T> GE_INLINE T* scratch_at(u32 byte) const {
    return reinterpret_cast<T*>(scratch + byte);
  }
};

// The value held by lane `source % 32`.
template <class T> GE_INLINE T shuffle(T value, u32 source) {
  u32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (u32& word : words) word = __shfl_sync(all_lanes, word, source);
  memcpy(&value, words, sizeof(T));
  return value;
}

// Compute capability 7.5 lacks these two instructions, so shuffles stand in for them, for whole
// warps only. Kernels on the host take this way too, which tests it.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ < 800
GE_INLINE u32 __reduce_add_sync(u32, u32 value) {
#pragma unroll
  for (u32 step = 16; step > 0; step /= 2) value += __shfl_xor_sync(all_lanes, value, step);
  return value;
}

GE_INLINE u32 __reduce_max_sync(u32, u32 value) {
#pragma unroll
  for (u32 step = 16; step > 0; step /= 2) {
    const u32 other = __shfl_xor_sync(all_lanes, value, step);
    if (other > value) value = other;
  }
  return value;
}
#endif

template <class T> GE_INLINE T inclusive_sum(T value, u32 lane) {
#pragma unroll
  for (u32 step = 1; step < 32; step *= 2) {
    const T before = shuffle(value, lane - step);
    if (lane >= step) value += before;
  }
  return value;
}

// The same in two instructions a step: the shuffle itself says which lanes add.
GE_INLINE u32 running_sum(u32 value) {
#ifdef __CUDA_ARCH__
#pragma unroll
  for (u32 step = 1; step < 32; step *= 2) {
    asm volatile(
        "{ .reg .pred p; .reg .b32 v; shfl.sync.up.b32 v|p, %0, %1, 0, -1; @p add.u32 %0, %0, v; }"
        : "+r"(value)
        : "r"(step));
  }
  return value;
#else
  return inclusive_sum(value, threadIdx.x % 32);
#endif
}

// Every lane gets the combination of all lanes' values, taken in a fixed order.
template <class Monoid, class T> GE_INLINE T warp_reduce(T value, u32 lane) {
#pragma unroll
  for (u32 step = 16; step > 0; step /= 2) {
    value = Monoid::combine(value, shuffle(value, lane ^ step));
  }
  return value;
}

// Combines each lane's value with those before it, back to the nearest lane set in `heads`.
template <class Monoid, class T> GE_INLINE T segmented_scan(T value, u32 heads, u32 lane) {
  const u32 reach = __clz((heads | 1) << (31 - lane));
#pragma unroll
  for (u32 step = 1; step < 32; step *= 2) {
    const T before = shuffle(value, lane - step);
    if (step <= reach) value = Monoid::combine(before, value);
  }
  return value;
}

// Transposes the 32 x 32 bit matrix that has a row in each lane. This turns a tile of an Arrow
// bitmap into masks (bit `slot` of each lane), and back.
GE_INLINE u32 transpose_bits(u32 bits, u32 lane) {
  u32 low = 0x0000ffff;
#pragma unroll
  for (u32 step = 16; step > 0; step /= 2, low ^= low << step) {
    const u32 other = __shfl_xor_sync(all_lanes, bits, step);
    const u32 kept = lane & step ? ~low : low;
    const u32 moved = __funnelshift_l(other, other, lane & step ? 32 - step : step);
    bits = (bits & kept) | (moved & ~kept);
  }
  return bits;
}

// The first of some lanes whose `end` is above this lane's `item`. Their ends never fall, and the
// last is above every item.
template <u32 Lanes> GE_INLINE u32 first_lane_above(u32 end, u32 item) {
  u32 lane = 0;
#pragma unroll
  for (u32 step = Lanes / 2; step > 0; step /= 2) {
    if (shuffle(end, lane + step - 1) <= item) lane += step;
  }
  return lane;
}

// How many of the items 0 to `count` satisfy `before`, which holds for a prefix of them.
// The warp probes 32 items a step, so a small dictionary takes one or two round trips.
template <class Before> GE_INLINE u32 warp_partition_point(u32 count, u32 lane, Before before) {
  u32 low = 0;
  while (count > 0) {
    const u32 stride = (count + 31) / 32;
    const u32 probe = (lane + 1) * stride - 1;
    const u32 passed =
        stride * __popc(__ballot_sync(all_lanes, probe < count && before(low + probe)));
    low += passed;
    count = smaller(count - passed, stride - 1);
  }
  return low;
}

// The same for one thread, over the items `low` to `high`.
template <class Before> GE_INLINE u32 partition_point(u32 low, u32 high, Before before) {
  while (low < high) {
    const u32 middle = low + (high - low) / 2;
    if (before(middle)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace ge
