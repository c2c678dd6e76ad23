// Outliers that replace some of another reader's values. The warp stages a tile's patches in
// shared memory, with a mask for each lane, so that a row without one costs a bit test.
#pragma once

#include "common/reader.cuh"

namespace ge {

template <class Inner, class Patches> struct Patched {
  using Value = typename Inner::Value;
  // Booleans need only a second set of masks.
  static constexpr bool as_masks = same_type<Value, bool>;
  static constexpr u32 scratch =
      largest<Inner::scratch, 128 + (as_masks ? 128 : tile_rows * sizeof(Value))>;
  Inner inner;
  const u32* tile_starts;  // The first patch of each tile, then the number of patches.
  const u16* positions;    // Within the tile, rising.
  Patches patches;

  GE_INLINE auto tile(u32 index, const Warp& warp) const {
    const u32 first = load(tile_starts + index), end = load(tile_starts + index + 1);
    const auto unpatched = inner.tile(index, warp);
    u32* masks = warp.scratch_at<u32>(0);
    Value* staged = warp.scratch_at<Value>(128);
    masks[warp.lane] = 0;
    if constexpr (as_masks) masks[32 + warp.lane] = 0;
    __syncwarp();
    // The vote shows the assembler that the warp leaves the loop together.
#pragma unroll 1
    for (u32 patch = first + warp.lane; __any_sync(all_lanes, patch < end); patch += 32) {
      if (patch >= end) continue;
      const u32 position = load(positions + patch);
      const Value value = Value(patches.at(patch));
      if constexpr (as_masks) {
        atomicOr(masks + 32 * value + position % 32, 1u << position / 32);
      } else {
        staged[position] = value;
        atomicOr(masks + position % 32, 1u << position / 32);
      }
    }
    __syncwarp();
    const Mask patched = {masks[warp.lane]};
    Choose<as_masks, Mask, Registers<Value>> result;
    if constexpr (as_masks) {
      result.bits = (to_mask<tile_slots>(unpatched) & ~patched.bits) | masks[32 + warp.lane];
    } else {
#pragma unroll
      for (int slot = 0; slot < tile_slots; ++slot) {
        result.values[slot] = unpatched[slot];
        if (patched[slot]) result.values[slot] = staged[slot * 32 + warp.lane];
      }
    }
    __syncwarp();
    return result;
  }

  GE_INLINE Value at(u64 row) const {
    const u32 position = row % tile_rows, end = load(tile_starts + row / tile_rows + 1);
    const u32 patch = partition_point(load(tile_starts + row / tile_rows), end,
                                      [&](u32 i) { return load(positions + i) < position; });
    return patch < end && load(positions + patch) == position ? Value(patches.at(patch))
                                                              : inner.at(row);
  }
};

}  // namespace ge
