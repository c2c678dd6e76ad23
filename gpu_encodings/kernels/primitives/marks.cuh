// What encoders make of the rows that a select has marked.
#pragma once

#include "primitives/select.cuh"

namespace ge {

// Writes where the marked rows are, in the forms that patches and runs store. A warp takes a tile.
template <int Threads> struct PlaceMarks {
  static constexpr u32 shared_bytes = 0;
  Selection selection;
  u64 tiles;
  u64 back;          // If 1, each mark stands for the row before it, and that of row 0 for none.
  u32* tile_starts;  // How many lie before each tile, and then how many there are.
  u16* positions;    // Within their tiles. This and the bitmap are null unless they are wanted.
  u32* bitmap;

  GE_INLINE void run() const {
    const u32 lane = threadIdx.x % 32;
    const u64 tile = u64(blockIdx.x) * (Threads / 32) + threadIdx.x / 32, own = tile * 32 + lane;
    if (tile >= tiles) return;
    u32 word = load(selection.bitmap + own), start = selection.offsets.at(tile);
    if (back) {
      start += (shuffle(word, 0) & 1) - 1;
      const u32 next = own + 1 < tiles * 32 ? load(selection.bitmap + own + 1) : 0;
      word = word >> 1 | next << 31;
    }
    const u32 end = start + inclusive_sum(u32(__popc(word)), lane);
    if (lane == 0) tile_starts[tile] = start;
    if (lane == 31 && tile + 1 == tiles) tile_starts[tiles] = end;
    if (positions) list_positions(word, positions + end, lane);
    if (bitmap) bitmap[own] = word;
  }
};

// Row i holds the value of the latest selected row up to i, or else of the first. It is only ever
// decoded, so it has no at().
template <class T> struct Spread {
  using Value = T;
  static constexpr u32 scratch = 0;
  Selection selection;
  const T* selected;

  GE_INLINE auto tile(u32 index, const Warp& warp) const {
    const u32 word = load(selection.bitmap + u64(index) * 32 + warp.lane);
    const u32 before =
        selection.offsets.at(index) + inclusive_sum(u32(__popc(word)), warp.lane) - __popc(word);
    Registers<u32> ranks;
#pragma unroll
    for (int slot = 0; slot < tile_slots; ++slot) {
      ranks.values[slot] = shuffle(before, slot) + __popc(shuffle(word, slot) << (31 - warp.lane));
    }
    return map(ranks,
               [selected = selected](u32 rank) { return load(selected + larger(rank, 1u) - 1); });
  }
};

}  // namespace ge
