// Reads the same few rows of many columns with one type of reader, with a thread for each cell.
#pragma once

#include "common/reader.cuh"
#include "common/scalars.cuh"

namespace ge {

template <int Threads, class Reader, class T> struct FetchRows {
  static constexpr u32 shared_bytes = 0;
  struct Column {
    T* values;
    const bool* valid;  // For each of the rows, from an earlier launch. Null if all are.
    Reader reader;
  };
  const Column* columns;
  const i64* rows;
  u64 row_count, cells;

  GE_INLINE void run() const {
    const u64 cell = u64(blockIdx.x) * Threads + threadIdx.x, place = cell % row_count;
    if (cell >= cells) return;
    const Column& column = columns[cell / row_count];
    // A null string may be a view of anything.
    const bool is_valid = column.valid == nullptr || column.valid[place];
    column.values[place] = is_valid ? convert<T>(column.reader.at(load(rows + place))) : T();
  }
};

}  // namespace ge
