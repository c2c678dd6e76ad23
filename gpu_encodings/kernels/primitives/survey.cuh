// All that an encoder first asks of some integers, in one pass: their bounds, whether they ever
// fall, and their sample. Each warp takes every so many tiles, and the host combines their
// findings.
#pragma once

#include "common/reader.cuh"
#include "primitives/monoids.cuh"

namespace ge {

template <int Threads, class Reader, u32 SampleTiles> struct Survey {
  using T = typename Reader::Value;
  static constexpr u32 shared_bytes = Threads / 32 * Reader::scratch;
  u64 rows, warps;
  T* findings;     // For each warp: the least value, the greatest, and 1 if a value falls.
  T* tile_minima;  // This and the sample are null unless they are wanted.
  T* sample;
  u64 sample_tiles[SampleTiles];  // All are whole.
  Reader reader;

  GE_INLINE void copy_sample(u32 number, u32 lane) const {
    for (u32 taken = number; taken < SampleTiles; taken += warps) {
#pragma unroll 4
      for (u32 row = lane; row < tile_rows; row += 32) {
        sample[taken * tile_rows + row] = reader.at(sample_tiles[taken] * tile_rows + row);
      }
    }
  }

  GE_INLINE void run() const {
    const Warp warp = {threadIdx.x % 32, shared_memory() + threadIdx.x / 32 * Reader::scratch};
    const u32 lane = warp.lane, number = blockIdx.x * (Threads / 32) + threadIdx.x / 32;
    if (number >= warps) return;
    if (sample) copy_sample(number, lane);

    T least = highest<T>, greatest = lowest<T>;
    bool falls = false;
    for (u32 index = number; u64(index) * tile_rows < rows; index += warps) {
      const u64 first = u64(index) * tile_rows;
      const u32 count = smaller(rows - first, u64(tile_rows));
      // Lane 31 hands this to lane 0, whose neighbour is in the slot or the tile before.
      T earlier = reader.at(first ? first - 1 : 0);
      const auto values = hold<tile_slots>(reader.tile(index, warp));
      T tile_least = highest<T>;
#pragma unroll
      for (int slot = 0; slot < tile_slots; ++slot) {
        const T value = values[slot];
        const T neighbour = shuffle(lane == 31 ? earlier : value, (lane + 31) % 32);
        earlier = value;
        if (slot * 32 + lane < count) {
          tile_least = Min::combine(tile_least, value);
          greatest = Max::combine(greatest, value);
          falls |= value < neighbour;
        }
      }
      least = Min::combine(least, tile_least);
      if (tile_minima) {
        tile_least = warp_reduce<Min>(tile_least, lane);
        if (lane == 0) tile_minima[index] = tile_least;
      }
    }
    least = warp_reduce<Min>(least, lane);
    greatest = warp_reduce<Max>(greatest, lane);
    falls = __any_sync(all_lanes, falls);
    if (lane < 3) findings[number * 3 + lane] = lane == 0 ? least : lane == 1 ? greatest : T(falls);
  }
};

}  // namespace ge
