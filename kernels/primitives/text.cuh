// Writes strings in Arrow's layout: MeasureText sums each tile's bytes, a scan places the tiles,
// and CopyText writes offsets and bytes. Null rows and padding are written as empty strings.
#pragma once

#include "primitives/decode.cuh"
#include "primitives/monoids.cuh"
#include "primitives/offsets.cuh"
#include "primitives/text_writer.cuh"

namespace ge {

template <class RowMasks, class Values>
GE_INLINE Text written(u32 keep, const RowMasks& masks, const Values& values, int slot) {
  const Text text = values(slot).first;
  return {text.data, Mask{RowMasks::count > 0 ? keep & masks[0] : keep}[slot] ? text.extent : 0};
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
          size += size_of(written(keep, masks, values, slot));
        }
        size = warp_reduce<Add>(size, rows.warp.lane);
        if (rows.warp.lane == 0) tile_sizes[rows.number] = size;
        store_masks(&validity, masks, rows);
      });
    });
  }
};

template <int Threads, class Program, class Offset> struct CopyText {
  static constexpr u32 scratch = largest<Program::scratch, text_scratch>;
  static constexpr u32 shared_bytes = Threads / 32 * scratch;
  using Writer = TextWriter<Offset, scratch>;
  Scan<Program> scan;
  Offsets tile_starts;
  Offset* offsets;
  u8* bytes;

  GE_INLINE void run() const {
    if (blockIdx.x == 0 && threadIdx.x == 0) offsets[0] = 0;
    for_each_tile<Threads, scratch>(scan, [&](auto& program, auto rows, u32 live) {
      program.run(rows, live, [&](u32 keep, auto masks, auto values) {
        Writer writer = {bytes};
        writer.restart(tile_starts.at(rows.number));
        Offset* starts = offsets + rows.number * tile_rows + rows.warp.lane;
#pragma unroll
        for (int slot = 0; slot < tile_slots; slot += 2) {
          writer = Writer::write(writer, written(keep, masks, values, slot),
                                 written(keep, masks, values, slot + 1), starts + slot * 32);
        }
        writer.flush();
        // The next tile, if there is one, writes the same.
        if (rows.warp.lane == 0) starts[tile_rows] = writer.next;
      });
    });
  }
};

}  // namespace ge
