// Group-by for more groups than shared memory holds, without an atomic in global memory for each
// row. One kernel sorts rows into buckets of neighbouring groups, and a second sums each bucket in
// shared memory. A hash table's groups are its slots, so a bucket needs only a small part of it.
//
// Space for a bucket is fixed. A row that finds none left, as most of a hot key's do, is added at
// once, as GroupShared would add it. So skew costs speed at worst.
#pragma once

#include "primitives/group_shared.cuh"

namespace ge {

// A row is packed into a record of one word. This is a value's place in it.
template <class T, int Start, int Bits> struct BitField {
  static GE_INLINE u64 packed(T value) {
    if constexpr (Bits == 0) {
      return 0;
    } else {
      return (bit_cast<RawBits<T>>(value) & ~u64(0) >> (64 - Bits)) << Start;
    }
  }
  // A signed type's sign is extended. A value that takes no bits is the one that counts add.
  static GE_INLINE T of(u64 record) {
    if constexpr (Bits == 0) {
      return 1;
    } else {
      const u64 top = record << (64 - Bits - Start);
      return bit_cast<T>(RawBits<T>(T(-1) < T(0) ? i64(top) >> (64 - Bits) : top >> (64 - Bits)));
    }
  }
};

// An accumulator's value, and a bit for its mask unless that always holds. With Omitted, a row in
// which it holds is added at once, and gets no record.
template <class E, class Value, class Holds, bool Omitted> struct Recorded : E {
  static constexpr bool omitted = Omitted;

  template <class Row> static GE_INLINE u64 packed(Row row, bool holds) {
    return Value::packed(get<E::index>(row)) | Holds::packed(holds);
  }
  template <class Give> static GE_INLINE void give_from(u64 record, Give give) {
    if (!Omitted && Holds::of(record)) give(Value::of(record));
  }
};

// Each block of the first kernel has a queue of its own for each bucket.
struct Queues {
  u64* records;
  u32* lengths;
  u64 buckets, blocks, capacity;
  u64 bucket_bits;  // A bucket has two to this power of groups.

  GE_INLINE u32& length(u32 bucket, u32 block) const { return lengths[block * buckets + bucket]; }
  GE_INLINE u64* of(u32 bucket, u32 block) const {
    return records + (bucket * blocks + block) * capacity;
  }
};

// A block stages one tile of each warp in shared memory, and then appends each bucket's records
// together. Stores to neighbouring addresses cost several times less than scattered ones.
template <int Threads, class Program, class Keys, class Key, class... E> struct ScatterGroups {
  using Direct = GroupShared<Threads, Program, Keys, true, E...>;
  static constexpr u32 shared_bytes = Direct::shared_bytes;
  // A bucket whose queue might overflow starts from this count, so that it seems full.
  static constexpr u32 closed = 1u << 31;
  Direct direct;
  Queues queues;
  u64 places;  // In the stage, for each bucket.

  // After the cache in shared memory come, for each bucket: how many rows have asked for a place in
  // the stage, the length of this block's queue, and the stage's records.
  GE_INLINE u32* counts() const { return direct.table.end(); }
  GE_INLINE u32* lengths() const { return counts() + u32(queues.buckets); }
  GE_INLINE u64* stage() const { return reinterpret_cast<u64*>(lengths() + u32(queues.buckets)); }

  // Returns the rows that were not staged.
  template <class RowMasks, class Values>
  GE_INLINE u32 stage_tile(u32 keep, const RowMasks& masks, const Values& values, u32 lane) const {
    u32 left = keep & ((E::omitted ? masks[E::index] : 0) | ...), hot = no_slot;
    keep &= ~left;
#pragma unroll
    for (int slot = 0; slot < RowMasks::slots; ++slot) {
      const auto row = values(slot);
      const auto key = drop<sizeof...(E)>(row);
      const u32 home = Mask{keep}[slot] ? direct.keys.home(key) : no_slot;
      if (slot == 0) hot = direct.hottest(home, lane);
      const u32 bucket = home >> u32(queues.bucket_bits);
      const bool is_wanted = home < u32(direct.table.groups) && home != hot;
      const u32 place = is_wanted ? atomicAdd(counts() + bucket, 1u) : closed;
      if (place < u32(places)) {
        stage()[bucket * u32(places) + place] =
            (Key::packed(key.first) | ... | E::packed(row, masks.holds(E::index, slot)));
      } else {
        left |= keep & 1u << slot;
      }
    }
    return left;
  }

  GE_INLINE u32 staged(u32 bucket) const {
    const u32 count = counts()[bucket];
    return count >= closed ? 0 : smaller(count, u32(places));
  }

  GE_INLINE void append_stage() const {
    // Multiplying by this divides by `places`, exactly for any index of the stage.
    const u32 reciprocal = ~0u / u32(places) + 1;
#pragma unroll 4
    for (u32 i = threadIdx.x; i < u32(queues.buckets) * u32(places); i += Threads) {
      const u32 bucket = __umulhi(i, reciprocal), place = i - bucket * u32(places);
      if (place < staged(bucket))
        queues.of(bucket, blockIdx.x)[lengths()[bucket] + place] = stage()[i];
    }
  }

  // Empties the stage, given how long each queue now is.
  template <class Length> GE_INLINE void restart(Length length_of) const {
    for (u32 bucket = threadIdx.x; bucket < u32(queues.buckets); bucket += Threads) {
      const u32 length = length_of(bucket);
      lengths()[bucket] = length;
      counts()[bucket] = length + places <= queues.capacity ? 0 : closed;
    }
    __syncthreads();
  }

  GE_INLINE void run() const {
    direct.table.open();
    // An earlier launch may have read partitions with other encodings.
    restart([&](u32 bucket) { return queues.length(bucket, blockIdx.x); });
    for (u32 block = blockIdx.x; block < direct.scan.launch_blocks; block += gridDim.x) {
      for_each_tile<Threads, Program::scratch>(
          direct.scan,
          [&](auto& program, auto rows, u32 live) {
            program.run(rows, live, [&](u32 keep, auto masks, auto values) {
              const u32 left = stage_tile(keep, masks, values, rows.warp.lane);
              if (!rows.any(left)) return;
              constexpr bool is_hashed = same_type<Keys, WordTable>;
              direct.template add_tile<is_hashed>(left, masks, values, rows.warp.lane);
            });
          },
          block);
      __syncthreads();
      append_stage();
      __syncthreads();
      restart([&](u32 bucket) { return lengths()[bucket] + staged(bucket); });
    }
    for (u32 bucket = threadIdx.x; bucket < u32(queues.buckets); bucket += Threads) {
      queues.length(bucket, blockIdx.x) = lengths()[bucket];
    }
    direct.table.close();
  }
};

// Some blocks share each bucket, and each of their warps takes a queue at a time.
template <int Threads, class Keys, class Key, class... E> struct SumBuckets {
  static constexpr u32 shared_bytes = 0, warps = Threads / 32;
  static constexpr int in_flight = 8;  // Records for each thread.
  // In the copy of the slots. That of a crowded table may have no empty one to end a search.
  static constexpr u32 most_probes = 32;
  static constexpr bool is_hashed = !same_type<Keys, DenseKeys>;
  using Table = GroupTable<Threads, 0, false, E...>;
  Keys keys;
  Totals<sizeof...(E)> totals;
  Queues queues;
  u64 groups, blocks_per_bucket;

  // A copy of the bucket's slots, with the keys that this block has met. A slot's key never
  // changes, so a key that is found here is right, and any other is looked up in the table itself.
  static GE_INLINE u64* met(const Table& table) { return reinterpret_cast<u64*>(table.end()); }

  GE_INLINE u32 group_of(const Table& table, u64 key) const {
    const u32 first = table.first_group, home = keys.home(tuple(key));
    if constexpr (!is_hashed) return home;
    const u32 end = smaller(home - first + most_probes, u32(table.groups));
    for (u32 entry = home - first; entry < end; ++entry) {
      const u64 held = peek(met(table) + entry);
      if (held == key) return first + entry;
      if (held == empty_word) break;
    }
    const u32 group = keys.insert_and_find(tuple(key)).slot;
    if (group - first < u32(table.groups)) atomicExch(met(table) + (group - first), key);
    return group;
  }

  GE_INLINE void add(const Table& table, u64 record) const {
    const u32 group = group_of(table, Key::of(record)), entry = group - u32(table.first_group);
    if (entry < u32(table.groups)) {
      table.add_to(entry, [&](auto a, auto give) GE_INLINE_LAMBDA { a.give_from(record, give); });
    } else if (group != no_slot) {  // Its search ran on into another bucket's slots.
      (E::give_from(record,
                    [&](typename E::Total value) { totals.template update<E>(group, value); }),
       ...);
    }
  }

  GE_INLINE void run() const {
    const u32 bucket = blockIdx.x / u32(blocks_per_bucket), lane = threadIdx.x % 32;
    const u64 entries = u64(1) << queues.bucket_bits, first = bucket * entries;
    const Table table = {totals, first, smaller(entries, groups - first), entries, 0};
    for (u32 i = threadIdx.x; is_hashed && i < entries; i += Threads) met(table)[i] = empty_word;
    table.open();
    u32 queue = blockIdx.x % u32(blocks_per_bucket) * warps + threadIdx.x / 32;
    for (; queue < u32(queues.blocks); queue += u32(blocks_per_bucket) * warps) {
      const u32 length = queues.length(bucket, queue);
      const u64* records = queues.of(bucket, queue);
      for (u32 place = lane; place < length; place += 32 * in_flight) {
        u64 loaded[in_flight];
#pragma unroll
        for (int i = 0; i < in_flight; ++i) {
          loaded[i] = load_once(records + smaller(place + i * 32, length - 1));
        }
#pragma unroll
        for (int i = 0; i < in_flight; ++i) {
          if (place + i * 32 < length) add(table, loaded[i]);
        }
      }
    }
    table.close();
  }
};

}  // namespace ge
