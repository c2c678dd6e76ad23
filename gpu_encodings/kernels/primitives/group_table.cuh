// Groups' totals in a block's shared memory, which are merged into the global ones at the end.
//
// Without Cached, the table has an entry for each group of a range, and several copies if there is
// room. With Cached, an entry belongs to the first group that reaches it and other groups go to
// global memory; hot groups come early, and so stay out of global atomics.
#pragma once

#include "common/hash_table.cuh"
#include "primitives/totals.cuh"

namespace ge {

// Reads shared memory that other threads change with atomics, where an old value is good enough.
// racecheck takes any such load for a hazard, so it is given an atomic that changes nothing.
template <class T> GE_INLINE T peek(T* from) {
#ifdef GE_SANITIZED
  return bit_cast<T>(atomicCAS(reinterpret_cast<RawBits<T>*>(from), RawBits<T>(), RawBits<T>()));
#else
  return *static_cast<volatile T*>(from);
#endif
}

// Keys that are group numbers already.
struct DenseKeys {
  u64 first;

  template <class T> GE_INLINE u32 home(Tuple<T> key) const { return u32(key.first) - u32(first); }
  template <class T> GE_INLINE Found insert_and_find(Tuple<T> key) const {
    return {home(key), false};
  }
};

// An accumulator with Words 32-bit words an entry, after Offset of other accumulators' words.
// With none, it goes straight to global memory.
template <class A, int Offset, int Words, bool Signed> struct Entry : A {
  static constexpr int offset = Offset, words = Words;
  // A signed sum starts from the middle, or it would carry each time it crossed zero.
  static constexpr u32 bias = Signed ? 1u << 31 : 0;
};

// It lies after `Before` bytes of shared memory.
template <int Threads, u32 Before, bool Cached, class... E> struct GroupTable {
  static constexpr u32 entry_words = (E::words + ... + 0);
  Totals<sizeof...(E)> totals;
  u64 first_group, groups;
  u64 entries;    // A multiple of 4, which aligns every array.
  u64 copy_bits;  // There are 2^copy_bits entries for a group, chosen by lane.

  template <class A> static constexpr bool counts_words = adds<typename A::Monoid> &&
                                                          !same_type<typename A::Total, f64> &&
                                                          !same_type<typename A::Total, Pair>;

  GE_INLINE u32* words_at(u32 offset) const {
    return reinterpret_cast<u32*>(shared_memory() + Before) + offset * u32(entries);
  }
  template <class A> GE_INLINE typename A::Total* cell(u32 entry) const {
    return reinterpret_cast<typename A::Total*>(words_at(A::offset)) + entry;
  }
  GE_INLINE u32* owners() const { return words_at(entry_words); }
  // The shared memory that follows the table.
  GE_INLINE u32* end() const { return words_at(entry_words + Cached); }

  template <class A> GE_INLINE void clear(u32 entry) const {
    if constexpr (counts_words<A>) {
#pragma unroll
      for (int i = 0; i < A::words; ++i) {
        words_at(A::offset + i)[entry] = i == A::words - 1 ? A::bias : 0;
      }
    } else if constexpr (A::words > 0) {
      *cell<A>(entry) = A::Monoid::template identity<typename A::Total>();
    }
  }

  template <class A> GE_INLINE typename A::Total read(u32 entry) const {
    if constexpr (counts_words<A>) {
      Unsigned<typename A::Total> total = 0;
#pragma unroll
      for (int i = A::words - 1; i >= 0; --i) {
        total = (total << 32) + words_at(A::offset + i)[entry] - (i == A::words - 1 ? A::bias : 0);
      }
      return total;
    } else {
      return *cell<A>(entry);
    }
  }

  // Only 32-bit shared atomics are native. A sum carries from word to word, and from its last word
  // into the global total, which is rare.
  template <class A> GE_INLINE void update(u32 entry, u32 group, typename A::Total value) const {
    using Monoid = typename A::Monoid;
    using Total = typename A::Total;
    if constexpr (A::words == 0) {
      totals.template update<A>(first_group + group, value);
    } else if constexpr (same_type<Monoid, Count>) {
      atomicAdd(words_at(A::offset) + entry, u32(value));
    } else if constexpr (counts_words<A>) {
#pragma unroll
      for (int i = 0; i < A::words; ++i) {
        const u32 part = u32(value);
        value >>= 32;
        if (i == 0 || part != 0) value += atomicAdd(words_at(A::offset + i) + entry, part) > ~part;
      }
      if constexpr (4 * A::words < sizeof(Total)) {
        if (value != 0) {
          totals.template update<A>(first_group + group, Unsigned<Total>(value) << 32 * A::words);
        }
      }
    } else if constexpr (adds<Monoid>) {
      atomic_add(cell<A>(entry), value);
    } else if (improves<Monoid>(peek(cell<A>(entry)), value)) {
      atomic_extreme<Monoid>(cell<A>(entry), value);
    }
  }

  // Calls `each(accumulator, update)` so that it can give a value, or not, to every accumulator.
  template <class Each> GE_INLINE void add_to(u32 group, Each each) const {
    u32 entry = group << u32(copy_bits) | (threadIdx.x & ((1u << u32(copy_bits)) - 1));
    if constexpr (Cached) {
      entry = __umulhi(group * 0x9e3779b1u, entries);
      u32 owner = peek(owners() + entry);
      if (owner == no_slot) owner = atomicCAS(owners() + entry, no_slot, group);
      if (owner != group && owner != no_slot) {
        (each(E(),
              [&](typename E::Total value) {
                totals.template update<E>(first_group + group, value);
              }),
         ...);
        return;
      }
    }
    (each(E(), [&](typename E::Total value) { update<E>(entry, group, value); }), ...);
  }

  template <class A> GE_INLINE void flush(u32 first_entry, u32 group) const {
    if constexpr (A::words > 0) {
      auto total = read<A>(first_entry);
      for (u32 copy = 1; copy < 1u << copy_bits; ++copy) {
        total = A::Monoid::combine(total, read<A>(first_entry + copy));
      }
      totals.template merge<A>(first_group + group, total);
    }
  }

  // The whole block calls these two.
  GE_INLINE void open() const {
    for (u32 entry = threadIdx.x; entry < entries; entry += Threads) {
      (clear<E>(entry), ...);
      if constexpr (Cached) owners()[entry] = no_slot;
    }
    __syncthreads();
  }
  GE_INLINE void close() const {
    __syncthreads();
    for (u32 i = threadIdx.x; i < (Cached ? entries : groups); i += Threads) {
      const u32 group = Cached ? owners()[i] : i;
      if (group != no_slot) (flush<E>(i << copy_bits, group), ...);
    }
  }
};

}  // namespace ge
