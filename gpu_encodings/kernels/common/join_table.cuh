// The tables that a join probes. Keys give each key that is present a slot, and Rows say which
// build rows a slot has. Every question comes with `live`: where that is false the key means
// nothing, and the answer is that of a key which is absent.
#pragma once

#include "common/hash_table.cuh"
#include "primitives/offsets.cuh"

namespace ge {

constexpr u32 no_row = ~0u;

// Every number below `size` is a key, and is its own slot.
struct AllKeys {
  u64 size;  // Below 2^32.

  template <class T> GE_INLINE bool contains(bool live, Tuple<T> key) const {
    return live & (Unsigned<T>(key.first) < u32(size));
  }
  template <class T> GE_INLINE u32 slot(bool live, Tuple<T> key) const {
    return contains(live, key) ? u32(key.first) : no_slot;
  }
};

// A bit for each number. A key is its own slot.
struct BitKeys {
  static constexpr u32 folded_words = 1 << 14;
  AllKeys all;
  const u32* words;
  // A large bitmap of few keys is also folded onto itself, to a size that stays in L1.
  const u32* folded;

  // Other rows read the first word, so that no branch keeps a tile's loads from overlapping.
  static GE_INLINE bool is_set(bool live, const u32* bitmap, u32 bit) {
    bit = live ? bit : 0;
    return live & (load(bitmap + bit / 32) >> bit % 32);
  }
  template <class T> GE_INLINE bool contains(bool live, Tuple<T> key) const {
    return is_set(all.contains(live, key), words, u32(key.first));
  }
  template <class T> GE_INLINE bool may_contain(bool live, Tuple<T> key) const {
    return is_set(live, folded, u32(key.first) % (32 * folded_words));
  }
  template <class T> GE_INLINE u32 slot(bool live, Tuple<T> key) const {
    return contains(live, key) ? u32(key.first) : no_slot;
  }
};

// A key's slot is the number of keys below it.
struct RankedKeys : BitKeys {
  static constexpr u32 block_words = 1024;
  const u16* ranks;  // For each word, the keys before it in its block.
  Offsets blocks;

  template <class T> GE_INLINE u32 slot(bool live, Tuple<T> key) const {
    if (!contains(live, key)) return no_slot;
    const u32 word = u32(key.first) / 32, below = (1u << u32(key.first) % 32) - 1;
    return blocks.at(word / block_words) + load(ranks + word) + __popc(load(words + word) & below);
  }
};

// A Bloom filter in which a key's two bits share a word, so that a test is one load.
struct Screen {
  u32* words;
  u64 mask;

  static GE_INLINE u32 bits(u64 hashed) { return 1u << hashed % 32 | 1u << hashed / 32 % 32; }
  GE_INLINE u32* word(u64 hashed) const { return words + (u32(hashed >> 32) & u32(mask)); }
};

template <class Table> struct HashedKeys {
  Table table;
  Screen screen;

  template <class Key> GE_INLINE u32 slot(bool live, Key key) const {
    return live ? table.find(key) : no_slot;
  }
  template <class Key> GE_INLINE bool contains(bool live, Key key) const {
    return slot(live, key) != no_slot;
  }
  template <class Key> GE_INLINE bool may_contain(bool live, Key key) const {
    const u64 hashed = hash(0, key);
    return live & ((~load(screen.word(live ? hashed : 0)) & Screen::bits(hashed)) == 0);
  }
};

// A slot is the number of its one row.
struct SlotRows {
  u64 unused;

  GE_INLINE u32 row(u32 slot, u32) const { return slot; }
};

template <u32 Stride> struct SpacedRows {
  u32* rows;

  GE_INLINE u32* place(u32 slot) const { return rows + u64(slot) * Stride; }
  GE_INLINE u32 row(u32 slot, u32) const { return load(place(slot)); }
};
using UniqueRows = SpacedRows<1>;
// In the second word of each slot of a `SpacedWordTable<2>`, which finding the key has put in L1.
using RowsBesideKeys = SpacedRows<4>;

// Each slot has a range in one list of rows.
struct ListedRows {
  Offsets starts;  // With one more for the end of the last.
  const u32* rows;

  GE_INLINE u32 row(u32 slot, u32 nth) const { return load(rows + starts.at(slot) + nth); }
  GE_INLINE i64 count(u32 slot) const { return starts.at(u64(slot) + 1) - starts.at(slot); }
};

template <class Keys, class Rows> struct JoinTable {
  Keys keys;
  Rows rows;

  template <class... Words> GE_INLINE bool contains(bool live, Words... words) const {
    return keys.contains(live, tuple(words...));
  }
  template <class... Words> GE_INLINE bool may_contain(bool live, Words... words) const {
    return keys.may_contain(live, tuple(words...));
  }
  // The `nth` of the rows that have the key.
  template <class... Words> GE_INLINE u32 find(bool live, u32 nth, Words... words) const {
    const u32 slot = keys.slot(live, tuple(words...));
    return slot == no_slot ? no_row : rows.row(slot, nth);
  }
  template <class... Words> GE_INLINE i64 count(bool live, Words... words) const {
    const u32 slot = keys.slot(live, tuple(words...));
    return slot == no_slot ? 0 : rows.count(slot);
  }
};

// Numbers the pairs of a join whose keys repeat, so that threads share pairs and not rows. However
// skewed the keys, each thread then has as much to do.
struct Repeats {
  Offsets starts;  // Each row's first pair. Every row has one.
  u64 rows;

  GE_INLINE u64 owner(u64 pair) const {
    constexpr u32 size = Offsets::group_tiles;
    const auto group_has_begun = [&](u32 group) { return load(starts.groups + group) <= pair; };
    const u64 group = partition_point(1, (rows + size - 1) / size, group_has_begun) - 1;
    const u64 first = group * size, within = pair - load(starts.groups + group);
    const auto row_has_begun = [&](u32 row) { return load(starts.tiles + first + row) <= within; };
    return first + partition_point(1, smaller(rows - first, u64(size)), row_has_begun) - 1;
  }
  GE_INLINE u32 repetition(u64 pair, u64 owner) const { return pair - starts.at(owner); }
};

}  // namespace ge
