// What encoders read: a partition's values through a function, which is fused into whichever
// primitive measures, selects or packs them.
//
// A function is a struct of 8-byte words with `operator()(value, row)`. `row` is a Row, and is
// never past the last, though the value there may be padding.
#pragma once

#include "common/reader.cuh"
#include "common/scalars.cuh"

namespace ge {

template <class Input> struct Row {
  const Input& input;
  u32 number, last;
  bool is_padding;

  GE_INLINE auto at(u32 other) const { return input.at(other); }
};

template <class Function, class Input, class T> struct Mapped : Function {
  using Value = T;
  static constexpr u32 scratch = Input::scratch;
  u64 rows;
  Input input;

  GE_INLINE T apply(typename Input::Value value, u32 row) const {
    const u32 last = u32(rows) - 1;
    return T((*this)(value, Row<Input>{input, smaller(row, last), last, row > last}));
  }
  GE_INLINE auto tile(u32 index, const Warp& warp) const {
    return lazy([self = *this, tile = input.tile(index, warp),
                 first = index * tile_rows + warp.lane](int slot) {
      return self.apply(tile[slot], first + slot * 32);
    });
  }
  GE_INLINE T at(u64 row) const { return apply(input.at(row), row); }
};

// Encoders tell values apart by their bits.
template <class T> GE_INLINE auto bits_of(T value) {
  return bit_cast<Choose<sizeof(T) == 16, i128, RawBits<T>>>(value);
}

struct ToBits {
  template <class T, class R> GE_INLINE auto operator()(T value, R) const { return bits_of(value); }
};

struct StartsRun {
  template <class T, class R> GE_INLINE bool operator()(T value, R row) const {
    return (row.number == 0) | (bits_of(value) != bits_of(row.at(larger(row.number, 1u) - 1)));
  }
};

// Finds a value's bits in a search tree that is stored level by level, so that a warp's probes at
// the top share cache lines. Node i has children 2i and 2i + 1, and node 0 holds the least key.
template <class Key, int Levels> struct ToCode {
  const Key* tree;
  const i32* codes;  // In the order of the keys.
  u32* missed;

  template <class T, class R> GE_INLINE i32 operator()(T value, R row) const {
    const Key key = bits_of(value);
    u32 node = 1;
    // With no branches, the searches of a thread's 32 rows overlap.
#pragma unroll
    for (int level = 0; level < Levels; ++level) node = 2 * node + (load(tree + node) <= key);
    const Key found = load(tree + (node >> __ffs(node)));  // Where it last turned right.
    if (found != key && !row.is_padding) store_once(missed, 1u);
    return load(codes + (node - (1u << Levels)));
  }
};

// Row 0 of another reader, and each row that many further on. It is only ever decoded.
template <class Input, u32 Rows> struct Strided {
  using Value = typename Input::Value;
  static constexpr u32 scratch = 0;
  u64 count;
  Input input;

  GE_INLINE auto tile(u32 index, const Warp& warp) const {
    return lazy([self = *this, first = index * tile_rows + warp.lane](int slot) {
      return self.input.at(smaller(first + slot * 32, u32(self.count) - 1) * Rows);
    });
  }
};

}  // namespace ge
