// Combines the values in a range of rows, for a range that each row has.
//
// BuildTree totals every aligned stretch of 2, 4, 8 and more rows. A thread of Fold then covers its
// range with at most two stretches of each length, most of which its neighbours read too. Nothing
// is ever subtracted, so a value outside a range cannot affect its total.
#pragma once

#include "primitives/monoids.cuh"
#include "primitives/places.cuh"

namespace ge {

// The spread of some numbers. Their mean is held as its offset from one of them, so it keeps its
// digits however far they all are from zero.
struct alignas(16) Deviations {
  f64 count, anchor, offset, squares;
};

struct Merge {
  template <class T> static GE_INLINE T identity() { return {}; }
  static GE_INLINE Deviations combine(Deviations a, Deviations b) {
    if (a.count == 0) return b;
    if (b.count == 0) return a;
    const f64 count = a.count + b.count, gap = (b.anchor - a.anchor) + (b.offset - a.offset);
    const f64 step = gap * (b.count / count);
    return {count, a.anchor, a.offset + step, a.squares + b.squares + gap * step * a.count};
  }
};

// Level 0 is the values. Level k has `count >> k` nodes, and follows level k - 1 in `nodes`.
template <class Monoid, class Value> struct Tree {
  using Node = Choose<same_type<Monoid, Merge>, Deviations, Value>;
  const Value* values;
  const u32* validity;  // Null if all are valid.
  u64 first_bit, count;
  Node* nodes;

  static GE_INLINE Node nothing() { return Monoid::template identity<Node>(); }

  GE_INLINE Node leaf(u64 row) const {
    const u64 bit = first_bit + row;
    if (validity && !(load(validity + bit / 32) >> bit % 32 & 1)) return nothing();
    const Value value = load(values + row);
    if constexpr (same_type<Monoid, Merge>) {
      return {1, value.high, value.low, value.high * 0};  // NaN, unless it is finite.
    } else {
      return value;
    }
  }

  GE_INLINE Node* level(u32 wanted) const {
    Node* first = nodes;
    for (u32 below = 1; below < wanted; ++below) first += count >> below;
    return first;
  }
};

// A warp builds the five levels above 32 nodes.
template <int Threads, class Monoid, class Value> struct BuildTree {
  static constexpr u32 shared_bytes = 0;
  Tree<Monoid, Value> tree;
  u64 level;

  GE_INLINE void run() const {
    const u64 index = thread_row<Threads>(), count = tree.count >> level;
    const u32 lane = threadIdx.x % 32;
    auto node = tree.nothing();
    if (index < count) node = level == 0 ? tree.leaf(index) : tree.level(level)[index];
    auto* above = tree.level(level + 1);
#pragma unroll
    for (u32 up = 1; up <= 5; ++up) {
      node = Monoid::combine(node, shuffle(node, lane + (1u << (up - 1))));
      if (lane % (1u << up) == 0 && index >> up < count >> up) above[index >> up] = node;
      above += count >> up;
    }
  }
};

template <int Threads, class Monoid, class Value, class Total> struct Fold {
  static constexpr u32 shared_bytes = 0;
  Tree<Monoid, Value> tree;
  Places starts, ends;
  Total* totals;

  GE_INLINE void run() const {
    const u64 row = thread_row<Threads>();
    if (row >= tree.count) return;
    u64 low = starts.get(row), high = ends.get(row);
    auto total = tree.nothing();
    if (low < high && low % 2) total = tree.leaf(low++);
    if (low < high && high % 2) total = Monoid::combine(total, tree.leaf(--high));
    const auto* level = tree.nodes;
    for (u64 count = tree.count / 2; low < high; level += count, count /= 2) {
      low /= 2;
      high /= 2;
      if (low % 2) total = Monoid::combine(total, level[low++]);
      if (high % 2) total = Monoid::combine(total, level[--high]);
    }
    if constexpr (same_type<Monoid, Merge>) {
      store_once(totals + row, total.squares);
    } else {
      store_once(totals + row, total);
    }
  }
};

}  // namespace ge
