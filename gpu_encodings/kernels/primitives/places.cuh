// Finds places among sorted rows, with a thread for each row.
#pragma once

#include "primitives/offsets.cuh"

namespace ge {

// Numbers of rows, in 4 or 8 bytes each. The width is an argument, so that one kernel serves both.
struct Places {
  void* values;
  u64 width;

  GE_INLINE u64 get(u64 row) const {
    return width == 4 ? load(static_cast<const u32*>(values) + row)
                      : load(static_cast<const u64*>(values) + row);
  }
  GE_INLINE void set(u64 row, u64 place) const {
    if (width == 4) {
      static_cast<u32*>(values)[row] = place;
    } else {
      static_cast<u64*>(values)[row] = place;
    }
  }
};

template <int Threads> GE_INLINE u64 thread_row() {
  return u64(blockIdx.x) * Threads + threadIdx.x;
}

// Numbers the runs whose first rows are set in a bitmap, and lists where each starts.
template <int Threads> struct NumberRuns {
  static constexpr u32 shared_bytes = 0;
  const u32* heads;
  Offsets offsets;  // The heads before each tile.
  u64 count;
  Places runs, starts;

  GE_INLINE void run() const {
    const u64 row = thread_row<Threads>(), tile = row / tile_rows;
    const u32 lane = threadIdx.x % 32, own_word = row % tile_rows / 32;
    if (row - lane >= count) return;
    const u32 word = load(heads + tile * 32 + lane), own = shuffle(word, own_word);
    const u32 earlier = __reduce_add_sync(all_lanes, lane < own_word ? __popc(word) : 0);
    if (row >= count) return;
    const u64 number = offsets.at(tile) + earlier + __popc(own << (31 - lane)) - 1;
    runs.set(row, number);
    if (own >> lane & 1) starts.set(number, row);
    if (row == count - 1) starts.set(number + 1, count);
  }
};

template <int Threads> struct Invert {
  static constexpr u32 shared_bytes = 0;
  Places order;
  u64 count;
  Places places;

  GE_INLINE void run() const {
    const u64 row = thread_row<Threads>();
    if (row < count) places.set(order.get(row), row);
  }
};

// The first of a range of rising keys that reaches a row's limit, or else passes it.
template <int Threads, class T> struct Search {
  static constexpr u32 shared_bytes = 0;
  const T *keys, *limits;
  Places starts, ends;
  u64 count, passes;
  Places found;

  GE_INLINE void run() const {
    const u64 row = thread_row<Threads>();
    if (row >= count) return;
    const T limit = load(limits + row);
    u64 low = starts.get(row), high = ends.get(row);
    while (low < high) {
      const u64 middle = (low + high) / 2;
      const T key = load(keys + middle);
      if (passes ? key <= limit : key < limit) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    found.set(row, low);
  }
};

}  // namespace ge
