// Builds the tables of common/join_table.cuh. Each pass hands every kept row's key and position to
// an action, which the whole warp calls together. The program's first value is the position.
#pragma once

#include "common/scan.cuh"
#include "primitives/set_bits.cuh"

namespace ge {

template <int Threads, class Program, class Action> struct ForEachKey {
  static constexpr u32 shared_bytes = Threads / 32 * Program::scratch;
  Scan<Program> scan;
  u64* counts;  // Of the rows, then of those for which the action returned true. It may be null.
  Action action;

  GE_INLINE void run() const {
    const u32 lane = threadIdx.x % 32;
    u32 kept = 0, noted = 0;
    for_each_tile<Threads, Program::scratch>(scan, [&](auto& program, auto rows, u32 live) {
      program.run(rows, live, [&](u32 keep, auto masks, auto values) {
        kept += __popc(keep);
#pragma unroll
        for (int slot = 0; slot < decltype(masks)::slots; ++slot) {
          const auto row = values(slot);
          noted += action(Mask{keep}[slot], row.rest, u32(row.first), lane);
        }
      });
    });
    kept = __reduce_add_sync(all_lanes, kept);
    noted = __reduce_add_sync(all_lanes, noted);
    if (lane != 0 || counts == nullptr) return;
    if (kept != 0) atomicAdd(counts, u64(kept));
    if (noted != 0) atomicAdd(counts + 1, u64(noted));
  }
};

// With Direct, it also writes each key's row. If a key repeats, those are thrown away.
template <bool Direct> struct MarkKey {
  static constexpr u64 most_cached = 1 << 20;
  AllKeys all;
  u32 *words, *rows;

  template <class Key> GE_INLINE bool operator()(bool live, Key key, u32 row, u32 lane) const {
    live = all.contains(live, key);
    set_bits(words, u32(key.first), live, all.size <= most_cached, lane);
    if (Direct && live) rows[u32(key.first)] = row;
    return false;
  }
};

// Returns whether the key is new.
template <class Table, class Rows, bool Screened> struct InsertKey {
  HashedKeys<Table> keys;
  Rows wanted;  // Its `rows` is null if they are not.

  template <class Key> GE_INLINE bool operator()(bool live, Key key, u32 row, u32) const {
    if (!live) return false;
    const Found found = keys.table.insert_and_find(key);
    if (!found.inserted) return false;
    if (wanted.rows != nullptr) *wanted.place(found.slot) = row;
    if constexpr (Screened) {
      const u64 hashed = hash(0, key);
      atomicOr(keys.screen.word(hashed), Screen::bits(hashed));
    }
    return true;
  }
};

// The next three run once the keys are in place, so every kept row finds its slot.
template <class Keys> struct PlaceRow {
  Keys keys;
  u32* rows;

  template <class Key> GE_INLINE bool operator()(bool live, Key key, u32 row, u32) const {
    if (const u32 slot = keys.slot(live, key); slot != no_slot) rows[slot] = row;
    return false;
  }
};

template <class Keys> struct CountRow {
  Keys keys;
  u64* counts;

  template <class Key> GE_INLINE bool operator()(bool live, Key key, u32, u32) const {
    if (const u32 slot = keys.slot(live, key); slot != no_slot) atomicAdd(counts + slot, u64(1));
    return false;
  }
};

template <class Keys> struct ListRow {
  Keys keys;
  Offsets starts;
  u32 *listed_so_far, *rows;

  template <class Key> GE_INLINE bool operator()(bool live, Key key, u32 row, u32) const {
    const u32 slot = keys.slot(live, key);
    if (slot != no_slot) rows[starts.at(slot) + atomicAdd(listed_so_far + slot, 1u)] = row;
    return false;
  }
};

// A warp counts the keys in one block of a bitmap's words, and notes each word's rank in it.
// It also folds the words, if the bitmap was made from few enough rows.
template <int Threads> struct CountKeys {
  static constexpr u32 shared_bytes = 0;
  const u32* words;
  u64 blocks;
  u64* counts;  // Of the rows, which is known, then of the keys.
  u16* ranks;   // Null if they are not wanted.
  u64* keys_by_block;
  u32* folded;
  u64 most_folded;

  GE_INLINE void run() const {
    const u32 lane = threadIdx.x % 32, block = blockIdx.x * (Threads / 32) + threadIdx.x / 32;
    if (block >= blocks) return;
    const u64 first = u64(block) * RankedKeys::block_words + lane;
    const bool folds = load_fresh(counts) <= most_folded;
    u32 before = 0;
#pragma unroll 8
    for (u32 i = 0; i < RankedKeys::block_words; i += 32) {
      const u32 word = load(words + first + i), own = __popc(word), through = running_sum(own);
      if (folds && word != 0) atomicOr(folded + (first + i) % BitKeys::folded_words, word);
      if (ranks != nullptr) ranks[first + i] = before + through - own;
      before += shuffle(through, 31);
    }
    if (lane != 0) return;
    if (ranks != nullptr) keys_by_block[block] = before;
    if (before != 0) atomicAdd(counts + 1, u64(before));
  }
};

}  // namespace ge
