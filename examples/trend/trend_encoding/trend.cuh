// Row i holds bases[i / 1024] + step * (i % 1024) + residuals[i], in arithmetic that wraps.
#pragma once

#include "common/extension.cuh"

namespace trend {

using namespace ge;

template <class Residuals, class T> struct Trend {
  using Value = T;
  static constexpr u32 scratch = Residuals::scratch;
  const u64* bases;
  u64 step;
  Residuals residuals;

  // A warp reads 1,024 rows, and this lane gets row `slot * 32 + lane` of them.
  GE_INLINE auto tile(u32 index, const Warp& warp) const {
    const u64 first = load(bases + index) + step * warp.lane, stride = step * 32;
    return lazy([first, stride, rest = residuals.tile(index, warp)](int slot) {
      return T(first + stride * slot + rest[slot]);
    });
  }
  GE_INLINE T at(u64 row) const {
    return T(load(bases + row / tile_rows) + step * (row % tile_rows) + residuals.at(row));
  }
};

}  // namespace trend
