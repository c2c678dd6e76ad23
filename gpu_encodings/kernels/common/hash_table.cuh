// Gives each distinct key a number, by linear probing. Keys are never moved or removed, so a lookup
// may trust whatever key it finds in L1, and needs coherent memory only where it finds none.
// A table that gets crowded says so, and the host runs the pass again with a larger one.
#pragma once

#include "common/scalars.cuh"
#include "common/text_keys.cuh"

namespace ge {

constexpr u32 no_slot = ~0u;
// Tables start with every bit set. Key words are offsets from their least value, so a word of all
// ones is free to mean an empty slot.
constexpr u64 empty_word = ~u64(0);

GE_INLINE u64 mix(u64 word) {
  word = (word ^ word >> 32) * 0xd6e8feb86659fd93;
  word = (word ^ word >> 32) * 0xd6e8feb86659fd93;
  return word ^ word >> 32;
}

GE_INLINE u64 hash(u64 seed, u64 word) { return mix(seed + word); }
GE_INLINE u64 hash(u64 seed, Text text) { return mix(digest_of(seed, text)); }
GE_INLINE u64 hash(u64 seed, Tuple<>) { return seed; }
template <class... Parts> GE_INLINE u64 hash(u64 seed, Tuple<Parts...> key) {
  return hash(hash(seed, key.first), key.rest);
}

struct Found {
  u32 slot;
  bool inserted;
};

struct Slots {
  // One for each slot, then one that is cleared once the table is crowded, then the last number
  // that a TupleTable has given out.
  u64* words;
  u64 mask;
  u8* crowded;  // Set for the host once the table is crowded.

  GE_INLINE void report_crowding() const { words[mask + 1] = 0, *crowded = 1; }
  // A crowded table may fill up, and a search in it would then never end.
  GE_INLINE bool is_abandoned(u32 probes) const {
    return probes % 16 == 0 && load_fresh(words + mask + 1) == 0;
  }
};

// For keys of one word, which it holds in its slots. A key's number is that of its slot.
// With a Step of 2, a slot has a second word for the caller, which one memory access brings too.
template <u32 Step> struct SpacedWordTable : Slots {
  // The word at which the search for a key begins.
  template <class T> GE_INLINE u32 home(Tuple<T> key) const { return mix(key.first) * Step & mask; }

  static __device__ __noinline__ Found probe(Slots table, u64 key) {
    u32 slot = mix(key) * Step & table.mask;
    for (u32 probes = 1;; ++probes, slot = (slot + Step) & table.mask) {
      u64 held = load_cached(table.words + slot);
      if (held == empty_word) {
        held = atomicCAS(table.words + slot, empty_word, key);
        if (held == empty_word) return {slot / Step, true};
      }
      if (held == key) return {slot / Step, false};
      // A warp waits for its longest probe, so a table is kept sparse while that costs little
      // memory.
      if (probes == (table.mask >> 24 ? 128 : 32)) table.report_crowding();
      if (table.is_abandoned(probes)) return {no_slot, false};
    }
  }

  template <class T> GE_INLINE Found insert_and_find(Tuple<T> key) const {
    return probe(*this, key.first);
  }

  // For a table that an earlier launch has finished. It has an empty slot, so the search ends.
  template <class T> GE_INLINE u32 find(Tuple<T> key) const {
    for (u32 slot = home(key);; slot = (slot + Step) & mask) {
      const u64 held = load(words + slot);
      if (held == empty_word) return no_slot;
      if (held == u64(key.first)) return slot / Step;
    }
  }
};
using WordTable = SpacedWordTable<1>;

// For any other keys, which it numbers in order of arrival. Keys, and whatever a caller keeps for
// each, are stored by number. So a new key touches one scattered word, and the rest goes side by
// side with its warp's. A slot's word is part of the key's hash, and then its number.
template <class... Parts> struct TupleTable : Slots {
  using Key = Tuple<Parts...>;
  // The number that a slot has until it has been given one.
  static constexpr u32 busy = no_slot - 1;
  u64 room;  // For so many keys, which fill at most half of the slots.
  void* parts[sizeof...(Parts)];

  // Whether a part has the bits that its array starts with. A wide one may arrive in halves.
  template <class T> static GE_INLINE bool unwritten(T part) {
    const auto bits = bit_cast<RawBits<T>>(part);
    if constexpr (sizeof(T) == 16) {
      return bits.x == empty_word || bits.y == empty_word;
    } else {
      return bits == RawBits<T>(empty_word);
    }
  }
  static GE_INLINE bool seems_unwritten(Tuple<>) { return false; }
  template <class... Some> static GE_INLINE bool seems_unwritten(Tuple<Some...> key) {
    return unwritten(key.first) || seems_unwritten(key.rest);
  }

  // A key is published without a fence, which would empty L1. So a reader may see a slot before
  // its key's parts, and waits while those look unwritten. It would wait for ever for a part that
  // really is all ones: such a key does take fences, and the lowest bit of its tag says so.
  static GE_INLINE u32 tag_of(u64 hashed, Key key) {
    return hashed >> 34 << 1 | seems_unwritten(key);
  }

  template <class T> static GE_INLINE bool same(T a, T b) { return equal(a, b); }
  static GE_INLINE bool same(Text a, Text b) { return same_text(a, b); }

  // Whether the key that a slot's word stands for is this one.
  GE_INLINE bool holds(u64, Tuple<>) const { return true; }
  template <class First, class... Rest>
  GE_INLINE bool holds(u64 word, Tuple<First, Rest...> key) const {
    const First* held =
        static_cast<First*>(parts[sizeof...(Parts) - 1 - sizeof...(Rest)]) + u32(word);
    First part = load_cached(held);
    if (unwritten(part)) part = load_fresh(held);
    while (unwritten(part)) {
      __threadfence();
      part = load_fresh(held);
      if (word >> 32 & 1) break;
    }
    return same(part, key.first) && holds(word, key.rest);
  }

  GE_INLINE void write(u32, Tuple<>) const {}
  template <class First, class... Rest>
  GE_INLINE void write(u32 number, Tuple<First, Rest...> key) const {
    store_shared(static_cast<First*>(parts[sizeof...(Parts) - 1 - sizeof...(Rest)]) + number,
                 key.first);
    write(number, key.rest);
  }

  // Lanes that come together share an atomic.
  GE_INLINE u64 next_number() const {
#ifdef __CUDA_ARCH__
    const u32 peers = __activemask(), rank = __popc(peers & ((1u << threadIdx.x % 32) - 1));
    const u64 last = rank == 0 ? atomicAdd(words + mask + 2, u64(__popc(peers))) : 0;
    return __shfl_sync(peers, last, __ffs(peers) - 1) + 1 + rank;
#else
    return atomicAdd(words + mask + 2, u64(1)) + 1;
#endif
  }

  // Fills a slot that this thread has claimed, and returns its word.
  GE_INLINE u64 add(u32 slot, u32 tag, Key key) const {
    const u64 number = next_number();
    const u64 word = u64(tag) << 32 | (number < room ? u32(number) : no_slot);
    if (number < room) write(number, key);
    if (number == room) report_crowding();  // Once, since that writes to the host's memory.
    if (tag & 1) __threadfence();
    atomicExch(words + slot, word);
    return word;
  }

  // A lane that has claimed a slot takes no number until its whole warp has found slots. So with
  // more threads than slots, a table can be full before `add` sees it crowded, and only the length
  // of a search shows that. In a table that is half empty, none gets this long.
  GE_INLINE bool gives_up(u32 probes) const {
    if (probes == 256) report_crowding();
    return is_abandoned(probes);
  }

  // Lanes meet after the inner loop, so that a warp writes or compares all its keys at once.
  static __device__ __noinline__ Found probe(TupleTable table, Key key) {
    const u64 hashed = hash(0, key);
    const u32 tag = tag_of(hashed, key);
    for (u32 slot = hashed & table.mask, probes = 1;; slot = (slot + 1) & table.mask) {
      u64 held;
      for (;; slot = (slot + 1) & table.mask) {
        held = load_cached(table.words + slot);
        if (held == empty_word) held = atomicCAS(table.words + slot, held, u64(tag) << 32 | busy);
        if (held == empty_word || held >> 32 == tag || table.gives_up(probes++)) break;
      }
      const bool is_new = held == empty_word;
      if (is_new) held = table.add(slot, tag, key);
      while (u32(held) == busy) held = *static_cast<volatile u64*>(table.words + slot);
      if (held >> 32 != tag || u32(held) == no_slot) return {no_slot, false};
      if (is_new || table.holds(held, key)) return {u32(held), is_new};
    }
  }

  // For a table that an earlier launch has finished.
  static __device__ __noinline__ u32 search(TupleTable table, Key key) {
    const u64 hashed = hash(0, key);
    const u32 tag = tag_of(hashed, key);
    for (u32 slot = hashed & table.mask;; slot = (slot + 1) & table.mask) {
      u64 held;
      while ((held = load(table.words + slot)) != empty_word && held >> 32 != tag) {
        slot = (slot + 1) & table.mask;
      }
      if (held == empty_word) return no_slot;
      if (table.holds(held, key)) return u32(held);
    }
  }

  GE_INLINE Found insert_and_find(Key key) const { return probe(*this, key); }
  GE_INLINE u32 find(Key key) const { return search(*this, key); }
};

}  // namespace ge
