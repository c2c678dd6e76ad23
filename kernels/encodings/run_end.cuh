// Runs of equal values. Each tile knows the run of its first row, so only the position of a run's
// end within its tile is needed: `ends` are read modulo 1024.
//
// The warp sets a bit in shared memory for the last row of each run. A row's run is then the
// tile's first run plus the bits before it, at a cost that does not depend on run length.
#pragma once

#include "common/reader.cuh"

namespace ge {

template <class Ends, class Values> struct RunEnd {
  using Value = typename Values::Value;
  // Narrow values are decoded once a run and staged. Wide ones would take too many registers.
  static constexpr bool staged = sizeof(Value) <= 4;
  static constexpr u32 scratch = 256 + (staged ? tile_rows * sizeof(Value) : 0);
  const u32* first_runs;  // For each tile, then the last run.
  Ends ends;
  Values values;

  // The last rows among 32 rows of a tile, and how many lie before those.
  struct alignas(8) Rank {
    u32 bits, before;
  };

  GE_INLINE u32 last_position(u32 run) const { return (u32(ends.at(run)) - 1) % tile_rows; }

  GE_INLINE auto tile(u32 index, const Warp& warp) const {
    const u32 first = load(first_runs + index), last = load(first_runs + index + 1);
    const RunEnd self = *this;
    Rank* ranks = warp.scratch_at<Rank>(0);
    Value* stage = warp.scratch_at<Value>(256);
    ranks[warp.lane].bits = 0;
    __syncwarp();
#pragma unroll 2
    for (u32 run = first + warp.lane; run <= last; run += 32) {
      const u32 position = self.last_position(run);
      if constexpr (staged) {
        if (run - first < tile_rows) stage[run - first] = self.values.at(run);
      }
      if (run < last) atomicOr(&ranks[position / 32].bits, 1u << position % 32);
    }
    __syncwarp();
    const u32 count = __popc(ranks[warp.lane].bits);
    ranks[warp.lane].before = inclusive_sum(count, warp.lane) - count;
    __syncwarp();

    Registers<Choose<staged, Value, u32>> result;
#pragma unroll
    for (int slot = 0; slot < tile_slots; ++slot) {
      const Rank rank = ranks[slot];
      const u32 run = rank.before + __popc(rank.bits & ((1u << warp.lane) - 1));
      if constexpr (staged) {
        result.values[slot] = stage[run];
      } else {
        result.values[slot] = first + run;
      }
    }
    __syncwarp();
    if constexpr (staged) {
      return result;
    } else {
      return map(result, [values = self.values](u32 run) { return values.at(run); });
    }
  }

  GE_INLINE Value at(u64 row) const {
    const u32* runs = first_runs + row / tile_rows;
    return values.at(partition_point(
        load(runs), load(runs + 1), [&](u32 run) { return last_position(run) < row % tile_rows; }));
  }
};

// Tests each run's value once.
template <class Ends, class Values, class ValueTest> struct TestRuns : RunEnd<Ends, ValueTest> {
  template <class AnyRange>
  GE_INLINE TestRuns(const RunEnd<Ends, Values>& reader, AnyRange range, u32 lane)
      : RunEnd<Ends, ValueTest>{reader.first_runs, reader.ends,
                                ValueTest(reader.values, range, lane)} {}
};

}  // namespace ge
