// Row i holds values[codes[i]]. The values are sorted.
#pragma once

#include "common/compare.cuh"

namespace ge {

template <class Codes, class Values> struct Dictionary {
  using Value = typename Values::Value;
  static constexpr u32 scratch = Codes::scratch;
  u64 count;
  Codes codes;
  Values values;

  GE_INLINE auto tile(u32 index, const Warp& warp) const {
    // The clamp is for the padding of the last tile, which may decode to anything.
    return map(codes.tile(index, warp), [values = values, last = u32(count - 1)](auto code) {
      return values.at(smaller(u32(code), last));
    });
  }
  GE_INLINE Value at(u64 row) const { return values.at(u32(codes.at(row))); }
};

// Looks the range up in the values, and tests the codes.
template <class Reader, class CodeTest> struct TestCodes : CodeTest {
  template <class AnyRange>
  static GE_INLINE Range code_range(const Reader& reader, AnyRange range, u32 lane) {
    const auto below = [&](u32 code) { return range.below(reader.values.at(code)); };
    const auto not_above = [&](u32 code) { return !range.above(reader.values.at(code)); };
    return {warp_partition_point(reader.count, lane, below),
            i64(warp_partition_point(reader.count, lane, not_above)) - 1};
  }

  template <class AnyRange> GE_INLINE TestCodes(const Reader& reader, AnyRange range, u32 lane)
      : CodeTest(reader.codes, code_range(reader, range, lane), lane) {}
};

}  // namespace ge
