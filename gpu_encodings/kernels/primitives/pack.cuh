// Writes the low bits of a reader's integers in the FastLanes layout. A warp takes a tile.
#pragma once

#include "common/reader.cuh"

namespace ge {

// A thread's 32 values are one stream of bits: a lane of 32-bit words, or half a lane of 64-bit
// ones. The width is an argument, so that one kernel serves all.
template <int Threads, class Reader, class Word> struct Pack {
  static constexpr u32 shared_bytes = Threads / 32 * Reader::scratch;
  u64 rows;
  u32* words;
  u64 width;
  Reader reader;

  struct Stream {
    u32* to;
    u32 written, filled;
    u64 pending;

    GE_INLINE void append(u32 bits, u32 count) {
      pending |= u64(bits & u32((u64(1) << count) - 1)) << filled;
      filled += count;
      if (filled < 32) return;
      to[sizeof(Word) == 4 ? written * 32 : written / 2 * 32 + written % 2] = u32(pending);
      ++written, filled -= 32, pending >>= 32;
    }
  };

  GE_INLINE void run() const {
    const Warp warp = {threadIdx.x % 32, shared_memory() + threadIdx.x / 32 * Reader::scratch};
    const u32 lane = warp.lane, index = blockIdx.x * (Threads / 32) + threadIdx.x / 32;
    const u64 first = u64(index) * tile_rows;
    if (first >= rows) return;
    const u32 count = smaller(rows - first, u64(tile_rows));
    const auto values = reader.tile(index, warp);
    // All loads come first, or each store would hold back those behind it.
    Word ready[tile_slots];
#pragma unroll
    for (int slot = 0; slot < tile_slots; ++slot) {
      const Word value = Word(values[slot]);
      ready[slot] = slot * 32 + lane < count ? value : 0;
    }
    const u32 bits = width, low_bits = smaller(bits, 32u);
    u32* tile = words + u64(index) * bits * 32;
    Stream stream = {tile + lane, 0, 0, 0};
    if constexpr (sizeof(Word) == 8) stream = {tile + lane % 16 * 2, lane / 16 * bits, 0, 0};
#pragma unroll
    for (int row = 0; row < tile_slots; ++row) {
      const Word value = ready[row % 8 * 4 + (0x3120 >> row / 8 * 4 & 3)];
      stream.append(u32(value), low_bits);
      if constexpr (sizeof(Word) == 8) stream.append(u32(value >> 32), bits - low_bits);
    }
  }
};

}  // namespace ge
