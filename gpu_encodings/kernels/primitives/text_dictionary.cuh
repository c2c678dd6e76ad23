// The steps around a sort that make a dictionary of strings, with a thread for each row or value.
#pragma once

#include "common/hash_table.cuh"
#include "encodings/plain.cuh"
#include "primitives/places.cuh"

namespace ge {

// Numbers the distinct strings in order of arrival. The table is left with a view of each.
template <int Threads, class Reader> struct NumberText {
  static constexpr u32 shared_bytes = 0;
  Reader texts;
  TupleTable<Text> table;
  u64 rows;
  u32* numbers;

  GE_INLINE void run() const {
    const u64 row = thread_row<Threads>();
    if (row < rows) numbers[row] = table.insert_and_find(tuple(texts.at(row))).slot;
  }
};

// Puts the views in their sorted order, and gives each number its place in that.
template <int Threads> struct RankText {
  static constexpr u32 shared_bytes = 0;
  const Text* views;
  const i64* order;
  u64 count;
  Text* sorted;
  u32* ranks;

  GE_INLINE void run() const {
    const u64 rank = thread_row<Threads>();
    if (rank >= count) return;
    const i64 number = load(order + rank);
    sorted[rank] = load(views + number);
    ranks[number] = rank;
  }
};

template <int Threads> struct Renumber {
  static constexpr u32 shared_bytes = 0;
  const u32* ranks;
  u64 rows;
  u32* numbers;

  GE_INLINE void run() const {
    const u64 row = thread_row<Threads>();
    if (row < rows) numbers[row] = load(ranks + numbers[row]);
  }
};

}  // namespace ge
