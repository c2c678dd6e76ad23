// Writes strings in Arrow's layout: MeasureText sums each tile's bytes, a scan places the tiles,
// and CopyText writes offsets and bytes. Null rows and padding are written as empty strings.
#pragma once

#include "primitives/decode.cuh"
#include "primitives/monoids.cuh"
#include "primitives/offsets.cuh"

namespace ge {

template <class RowMasks> GE_INLINE Mask present(u32 keep, const RowMasks& masks) {
  return {RowMasks::count > 0 ? keep & masks[0] : keep};
}

template <int Threads, class Program> struct MeasureText {
  static constexpr u32 shared_bytes = Threads / 32 * Program::scratch;
  Scan<Program> scan;
  u64* tile_sizes;
  u32* validity;

  GE_INLINE void run() const {
    for_each_tile<Threads, Program::scratch>(scan, [&](auto& program, auto rows, u32 live) {
      program.run(rows, live, [&](u32 keep, auto masks, auto values) {
        u64 size = 0;
#pragma unroll
        for (int slot = 0; slot < tile_slots; ++slot) {
          const u64 row_size = values(slot).first.size;
          if (present(keep, masks)[slot]) size += row_size;
        }
        size = warp_reduce<Add>(size, rows.warp.lane);
        if (rows.warp.lane == 0) tile_sizes[rows.number] = size;
        store_masks(&validity, masks, rows);
      });
    });
  }
};

// Writes the 32 strings that the warp holds, from byte `start`, and returns where they end.
// Threads share the output bytes evenly, whatever the strings' lengths.
template <class Offset>
__device__ __noinline__ Offset copy_strings(Text text, Offset start, Offset* ends, u8* bytes) {
  const u32 lane = threadIdx.x % 32;
  const Offset end = start + inclusive_sum(Offset(text.size), lane), last = shuffle(end, 31);
  store_once(ends + lane, end);
  const u64 origin = u64(text.data) + text.size - end;
  for (i64 first = start; first < last; first += 32) {
    const Offset byte = smaller(first + lane, i64(last) - 1);
    u32 owner = 0;
#pragma unroll
    for (u32 step = 16; step > 0; step /= 2) {
      if (shuffle(end, owner + step - 1) <= byte) owner += step;
    }
    bytes[byte] = load(reinterpret_cast<const u8*>(shuffle(origin, owner) + byte));
  }
  return last;
}

template <int Threads, class Program, class Offset> struct CopyText {
  static constexpr u32 shared_bytes = Threads / 32 * Program::scratch;
  Scan<Program> scan;
  Offsets tile_starts;
  Offset* offsets;
  u8* bytes;

  GE_INLINE void run() const {
    if (blockIdx.x == 0 && threadIdx.x == 0) offsets[0] = 0;
    for_each_tile<Threads, Program::scratch>(scan, [&](auto& program, auto rows, u32 live) {
      program.run(rows, live, [&](u32 keep, auto masks, auto values) {
        Offset start = tile_starts.at(rows.number);
        Offset* ends = offsets + rows.number * tile_rows + 1;
#pragma unroll
        for (int slot = 0; slot < tile_slots; ++slot) {
          Text text = values(slot).first;
          if (!present(keep, masks)[slot]) text.size = 0;
          start = copy_strings(text, start, ends + slot * 32, bytes);
        }
      });
    });
  }
};

}  // namespace ge
