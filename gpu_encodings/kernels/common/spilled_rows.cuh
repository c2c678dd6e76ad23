// Reading by row, for a pass whose columns lie in host memory.
//
// Rows that share a packed word are far apart in a tile, so `at()` would fetch that word over the
// bus several times, in small requests. Here each tile crosses once, whole, and waits in the
// thread's local memory while its rows take their turns.
#pragma once

#include "common/scan.cuh"

namespace ge {

// With fewer of a tile's rows than this, it takes less of the bus's time to fetch them one by one.
constexpr u32 least_rows_for_tile = 8;

// One slot of a tile. A lane whose row is not kept stands in for `source`, whose row is.
struct SlotRow : ListedRow {
  u32 slot, source;

  template <class T> GE_INLINE auto fetched(const Registers<T>& tile) const {
    const T value = shuffle(tile.values[slot], source);
    return lazy([=](int) { return value; });
  }
};

// A tile's values, of which only those of the kept rows need be right.
template <class T, class Reader> GE_INLINE Registers<T> fetch_tile(const Reader& reader,
                                                                   u64 first_tile,
                                                                   const TileRows& rows, u32 keep) {
  Registers<T> result;
  if (__reduce_add_sync(all_lanes, __popc(keep)) >= least_rows_for_tile) {
    const auto tile = rows.read(reader, first_tile);
#pragma unroll
    for (int slot = 0; slot < tile_slots; ++slot) result.values[slot] = convert<T>(tile[slot]);
    return result;
  }
  const u64 first_row = (first_tile + rows.index) * tile_rows + rows.warp.lane;
#pragma unroll 1
  for (u32 left = keep; left != 0; left &= left - 1) {
    const u32 slot = __ffs(left) - 1;
    result.values[slot] = convert<T>(reader.at(first_row + slot * 32));
  }
  __syncwarp();
  return result;
}

// Calls `body(row, live)` for each slot in which any lane keeps its row, as `RowQueue` would.
template <class Body> GE_INLINE void for_each_slot(const TileRows& rows, u32 keep, Body body) {
#pragma unroll 1
  for (u32 slot = 0; slot < tile_slots; ++slot) {
    const u32 live = keep >> slot & 1, lanes = __ballot_sync(all_lanes, live);
    if (lanes == 0) continue;
    const u32 source = live ? rows.warp.lane : __ffs(lanes) - 1;
    body(SlotRow{{{rows, slot * 32 + source}}, slot, source}, live);
  }
}

}  // namespace ge
