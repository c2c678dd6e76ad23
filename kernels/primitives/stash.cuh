// A select that reads its input once. While a filter's tile is in registers, MarkAndStash puts the
// low 16 bits of the surviving values in that tile's own slot. Once the offsets are known, Unstash
// joins the slots. If a tile overflows its slot, Compact does the work instead.
#pragma once

#include "primitives/select.cuh"

namespace ge {

template <int Threads, class Program, u32 SlotRows> struct MarkAndStash {
  static constexpr u32 stage_bytes = largest<Program::scratch, tile_bytes<u16>>;
  static constexpr u32 scratch = stage_bytes + SlotRows * sizeof(u16);
  static constexpr u32 shared_bytes = Threads / 32 * scratch;
  Scan<Program> scan;
  Selection selection;
  u16* slots;

  template <class Values>
  GE_INLINE void stash(const TileRows& rows, u32 word, u32 count, Values values) const {
    const u32 lane = rows.warp.lane;
    u16* stage = rows.warp.scratch_at<u16>(0);
    u16* positions = rows.warp.scratch_at<u16>(stage_bytes);
#pragma unroll
    for (int slot = 0; slot < tile_slots; ++slot) stage[slot * 32 + lane] = values(slot).first;
    list_positions(word, positions + running_sum(__popc(word)), lane);
    __syncwarp();
    // Two rows to a store. An odd count leaves one that is never read.
    u32* to = reinterpret_cast<u32*>(slots + rows.number * SlotRows);
#pragma unroll
    for (u32 first = 0; first < SlotRows; first += 64) {
      const u32 i = first + 2 * lane;
      if (i >= count) break;
      to[i / 2] = stage[positions[i]] | u32(stage[positions[smaller(i + 1, count - 1)]]) << 16;
    }
    __syncwarp();
  }

  GE_INLINE void run() const {
    for_each_tile<Threads, scratch>(scan, [&](auto& program, const TileRows& rows, u32 live) {
      bool any = false;
      program.run(rows, live, [&](u32 keep, auto, auto values) {
        any = true;
        const u32 word = transpose_bits(keep, rows.warp.lane), count = selection.mark(rows, word);
        if (count <= SlotRows) stash(rows, word, count, values);
      });
      if (!any) selection.mark(rows, 0);
    });
  }
};

// A thread for each tile. The warp shares out the rows of its 32 tiles, so stores are contiguous.
template <int Threads, class T, u32 SlotRows> struct Unstash {
  static constexpr u32 shared_bytes = 0;
  static constexpr u32 batch = 8;
  Offsets offsets;
  u64 tile_count, total;
  const u16* slots;
  u64 least;  // Every value is less than 2^16 above it.
  T* values;
  u8* overflowed;

  GE_INLINE u64 start_of(u64 tile) const { return tile < tile_count ? offsets.at(tile) : total; }

  GE_INLINE void run() const {
    const u32 lane = threadIdx.x % 32;
    const u64 tile = u64(blockIdx.x) * Threads + threadIdx.x, first = start_of(tile - lane);
    const u32 begin = start_of(tile) - first, end = start_of(tile + 1) - first;
    if (__any_sync(all_lanes, end - begin > SlotRows)) {
      if (lane == 0) *overflowed = 1;
      return;
    }
    const u16* from = slots + (tile - lane) * SlotRows;
    const u32 count = shuffle(end, 31), shift = lane * SlotRows - begin;
    for (u32 done = 0; done < count; done += batch * 32) {
      u16 ready[batch];
#pragma unroll
      for (u32 k = 0; k < batch; ++k) {
        const u32 i = smaller(done + k * 32 + lane, count - 1);
        ready[k] = load(from + (i + shuffle(shift, first_lane_above<32>(end, i))));
      }
#pragma unroll
      for (u32 k = 0; k < batch; ++k) {
        const u32 i = done + k * 32 + lane;
        if (i < count) store_once(values + first + i, T(least + u16(ready[k] - least)));
      }
    }
  }
};

}  // namespace ge
