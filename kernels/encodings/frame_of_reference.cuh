// Row i holds reference + offsets[i].
#pragma once

#include "common/compare.cuh"

namespace ge {

template <class Offsets, class T> struct FrameOfReference {
  using Value = T;
  static constexpr u32 scratch = Offsets::scratch;
  Stored<T> reference;
  Offsets offsets;

  GE_INLINE auto tile(u32 index, const Warp& warp) const {
    return map(offsets.tile(index, warp),
               [base = reference.value()](auto offset) { return add(base, T(offset)); });
  }
  GE_INLINE T at(u64 row) const { return add(reference.value(), T(offsets.at(row))); }
};

// Moves the range by the reference, and tests the offsets.
template <class Reader, class OffsetTest> struct TestOffsets : OffsetTest {
  static GE_INLINE Range relative(Range range, i128 reference) {
    using T = typename Reader::Value;
    range = range.clamp(lowest<T>, highest<T>);
    return range.empty() ? Range{1, 0} : Range{range.low - reference, range.high - reference};
  }

  GE_INLINE TestOffsets(const Reader& reader, Range range, u32 lane)
      : OffsetTest(reader.offsets, relative(range, reader.reference.value()), lane) {}
};

}  // namespace ge
