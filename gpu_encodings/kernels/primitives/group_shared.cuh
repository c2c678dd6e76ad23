// Group-by through a table in each block's shared memory (see group_table.cuh). Blocks stay
// resident, so that there are few merges. The group that is most common at the start of a tile is
// summed in registers.
#pragma once

#include "common/scan.cuh"
#include "primitives/group_table.cuh"

namespace ge {

template <class A> struct Hot {
  typename A::Partial partial = A::Monoid::template identity<typename A::Partial>();
};

// The program's values after those of the accumulators are the key.
template <int Threads, class Program, class Keys, bool Cached, class... E> struct GroupShared {
  static constexpr u32 shared_bytes = Threads / 32 * Program::scratch;
  // Fewer lanes than this on one group cost less as conflicts than as a reduction.
  static constexpr u32 hot_lanes = 6;
  Scan<Program> scan;
  Keys keys;
  GroupTable<Threads, shared_bytes, Cached, E...> table;

  struct HotGroup : Hot<E>... {};

  GE_INLINE u32 hottest(u32 group, u32 lane) const {
    const u32 peers = __popc(__match_any_sync(all_lanes, group));
    const u32 best = __reduce_max_sync(all_lanes, group < table.groups ? peers << 5 | lane : 0);
    const u32 winner = shuffle(group, best);
    return best >> 5 >= hot_lanes ? winner : no_slot;
  }

  // With Lists, each lane first lists its kept rows, and the warp then takes one from each list at
  // a time. That suits a few keys that are hashed: a search takes as long for one lane as for all.
  template <bool Lists, class RowMasks, class Values>
  GE_INLINE void add_tile(u32 keep, const RowMasks& masks, const Values& values, u32 lane) const {
    HotGroup sums;
    u32 hot = no_slot;
    const auto add_row = [&](bool is_first, bool live, int slot, auto row) GE_INLINE_LAMBDA {
      const u32 group = live ? keys.insert_and_find(drop<sizeof...(E)>(row)).slot : no_slot;
      if (is_first) hot = hottest(group, lane);
      if (group == hot) {
        ((masks.holds(E::index, slot)
              ? void(sums.Hot<E>::partial = E::Monoid::combine(
                         sums.Hot<E>::partial, typename E::Partial(get<E::index>(row))))
              : void()),
         ...);
      } else if (group < u32(table.groups)) {
        table.add_to(group, [&](auto a, auto give) GE_INLINE_LAMBDA {
          if (masks.holds(a.index, slot)) give(get<decltype(a)::index>(row));
        });
      }
    };
    if constexpr (Lists) {
      decltype(values(0)) listed[RowMasks::slots];
      u32 count = 0;
#pragma unroll
      for (int slot = 0; slot < RowMasks::slots; ++slot) {
        const auto row = values(slot);
        if (Mask{keep}[slot]) listed[count++] = row;
      }
#pragma unroll 1
      for (u32 i = 0; __any_sync(all_lanes, keep); ++i, keep &= keep - 1) {
        add_row(i == 0, keep, keep ? __ffs(keep) - 1 : 0, keep ? listed[i] : decltype(values(0))());
      }
    } else {
#pragma unroll
      for (int slot = 0; slot < RowMasks::slots; ++slot) {
        add_row(slot == 0, Mask{keep}[slot], slot, values(slot));
      }
    }
    if (hot == no_slot) return;
    ((sums.Hot<E>::partial = warp_reduce<typename E::Monoid>(sums.Hot<E>::partial, lane)), ...);
    if (lane == 0) {
      table.add_to(hot, [&](auto a, auto give) GE_INLINE_LAMBDA {
        give(static_cast<Hot<decltype(a)>&>(sums).partial);
      });
    }
  }

  GE_INLINE void run() const {
    table.open();
    for (u32 block = blockIdx.x; block < scan.launch_blocks; block += gridDim.x) {
      for_each_tile<Threads, Program::scratch>(
          scan,
          [&](auto& program, auto rows, u32 live) {
            program.run(rows, live, [&](u32 keep, auto masks, auto values) {
              add_tile<false>(keep, masks, values, rows.warp.lane);
            });
          },
          block);
    }
    table.close();
  }
};

}  // namespace ge
