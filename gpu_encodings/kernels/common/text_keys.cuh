// Strings as keys of a hash table. Both operations take a word or a symbol at a step, and their
// loads do not wait for each other, since a thread has a whole string to itself.
#pragma once

#include "common/text.cuh"

namespace ge {

// The next eight bytes, with zeros in place of those past the `left` that exist.
GE_INLINE u64 load_piece(const u8* from, u64 left) {
  const u32 size = smaller(left, u64(8));
  return load_window(from, size) & ~u64(0) >> 8 * (8 - size);
}

// Gathers bytes into words, so that the result does not depend on the pieces in which they came.
struct Digest {
  u64 state, held = 0;
  u32 held_bits = 0;

  GE_INLINE void absorb(u64 word) {
    state = (state ^ word) * 0x9fb21c651e98df25 + 1;
    state ^= state >> 29;
  }
  GE_INLINE void add(Symbol piece) {
    const u32 before = held_bits;
    held |= piece.bytes << before;
    held_bits += 8 * piece.size;
    if (held_bits < 64) return;
    absorb(held);
    held = piece.bytes >> 1 >> (63 - before);
    held_bits -= 64;
  }
  GE_INLINE u64 finish() {
    absorb(held | u64(held_bits) << 56);
    return state;
  }
};

// Of the bytes, however they are stored.
static __device__ __noinline__ u64 digest_of(u64 seed, Text text) {
  Digest digest{seed};
  if (is_coded(text)) {
    const SymbolTable* table = table_of(text);
    const auto look_up = [&](u32 code, bool is_literal) {
      if (is_literal) return Symbol{code, 1};
      return Symbol{load(table->symbols + code), load(table->sizes + code)};
    };
    for_each_code(text, look_up, [&](Symbol symbol) { digest.add(symbol); });
  } else {
#pragma unroll 2
    for (u64 done = 0; done < text.extent; done += 8) {
      const u64 left = text.extent - done;
      digest.add({load_piece(text.data + done, left), u32(smaller(left, u64(8)))});
    }
  }
  return digest.finish();
}

// Whether eight codes stand for the same symbols in two tables.
GE_INLINE bool mean_the_same(u64 codes, const SymbolTable* a, const SymbolTable* b) {
  u64 differences = 0;
#pragma unroll
  for (u32 i = 0; i < 8; ++i) {
    const u32 code = codes >> 8 * i & 255;
    differences |= load(a->symbols + code) ^ load(b->symbols + code);
    differences |= load(a->sizes + code) ^ load(b->sizes + code);
  }
  return differences == 0;
}

// `equal`, for strings that have the same digest. A column's partitions mostly have copies of one
// symbol table, so those are nearly always stored alike, and need not be decoded.
GE_INLINE bool same_text(Text a, Text b) {
  const bool coded = is_coded(a);
  const u64 size = coded ? code_count(a) : a.extent;
  bool alike = coded == is_coded(b) && size == (coded ? code_count(b) : b.extent);
  const bool has_two_tables = alike && coded && table_of(a) != table_of(b);
#pragma unroll 1
  for (u64 done = 0; alike && done < size; done += 8) {
    const u64 piece = load_piece(a.data + done, size - done);
    alike = piece == load_piece(b.data + done, size - done);
    if (has_two_tables) alike &= mean_the_same(piece, table_of(a), table_of(b));
  }
  return alike || equal(a, b);
}

}  // namespace ge
