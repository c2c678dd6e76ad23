// Operations on string views. A view holds either the string's bytes or its FSST codes, so every
// primitive works on coded strings as they are stored. Where a reader gives only one kind, the
// compiler drops the code for the other.
#pragma once

#include "common/memory.cuh"

namespace ge {

// The byte after this code stands for itself.
constexpr u32 escape_code = 255;

// Symbols are zero past their sizes, and the escape is an empty symbol.
struct alignas(16) SymbolTable {
  u64 symbols[256];
  u8 sizes[256];
};

// The extent of codes has its top bit set, then their distance from the table, then their count.
GE_INLINE Text coded_text(const SymbolTable* table, u32 distance, u32 count) {
  return {reinterpret_cast<const u8*>(table) + distance, u64(distance | 1u << 31) << 32 | count};
}
GE_INLINE Text plain_text(const u8* bytes, u64 size) { return {bytes, size & highest<i64>}; }

GE_INLINE bool is_coded(Text text) { return text.extent >> 63; }
GE_INLINE u32 code_count(Text text) { return u32(text.extent); }
GE_INLINE const SymbolTable* table_of(Text text) {
  return reinterpret_cast<const SymbolTable*>(text.data - (text.extent >> 32 & highest<i32>));
}

// Starts to fetch a string that will soon be read.
GE_INLINE void prefetch(Text text) {
#ifdef __CUDA_ARCH__
  if (text.extent != 0) asm volatile("prefetch.global.L1 [%0];" ::"l"(text.data));
#endif
}

// Some bytes of a string, the first of them lowest.
struct Symbol {
  u64 bytes;
  u32 size;
};

// The next eight bytes, of which `left` exist. A word is read only if it holds one of those.
GE_INLINE u64 load_window(const u8* from, u32 left) {
  const u64* words = reinterpret_cast<const u64*>(u64(from) & ~u64(7));
  const u32 skew = u64(from) % 8;
  const u64 high = skew + left > 8 ? load(words + 1) : 0;
  return load(words) >> 8 * skew | high << 1 << (63 - 8 * skew);
}

// Calls `visit(look_up(code, is_literal))` for the symbols and escaped bytes of a coded string, and
// perhaps for empty symbols too. Look-ups come in fours, so that no visit's store holds them back.
// It reads whole words, up to eight bytes past the codes.
template <class LookUp, class Visit>
GE_INLINE void for_each_code(Text text, LookUp look_up, Visit visit) {
  const u32* word = reinterpret_cast<const u32*>(u64(text.data) & ~u64(3));
  const u32 shift = 8 * u32(u64(text.data));
  u32 high = load(word), escaped = 0;
#pragma unroll 1
  for (i32 left = code_count(text); left > 0; left -= 4) {
    const u32 low = high;
    high = load(++word);
    const u32 codes = __funnelshift_r(low, high, shift), count = smaller(left, 4);
    const u32 past_end = __funnelshift_lc(0, ~0u, 8 * count);
    const u32 escapes = (~codes - 0x01010101) & codes & 0x80808080 & ~past_end;
    if ((escapes | escaped) == 0) {
      decltype(look_up(0, false)) found[4];
#pragma unroll
      for (u32 i = 0; i < 4; ++i)
        found[i] = look_up(__byte_perm(codes | past_end, 0, 0x4440 + i), false);
#pragma unroll
      for (const auto each : found) visit(each);
    } else {
#pragma unroll 1
      for (u32 i = 0; i < count; ++i) {
        const u32 code = codes >> 8 * i & 255;
        visit(look_up(code, escaped));
        escaped = !escaped && code == escape_code;
      }
    }
  }
}

// `sizes` is that of the string's table, or a copy. The result must fit Size.
template <class Size> GE_INLINE Size decoded_size(Text text, const u8* sizes) {
  Size size = 0;
  for_each_code(
      text, [&](u32 code, bool literal) { return literal ? 1u : sizes[code]; },
      [&](u32 more) { size += more; });
  return size;
}

static __device__ __noinline__ u64 size_of(Text text) {
  return is_coded(text) ? decoded_size<u64>(text, table_of(text)->sizes) : text.extent;
}

// Cursors give a string's bytes in order. A copy remembers its place.
struct PlainCursor {
  const u8 *next, *end;

  GE_INLINE explicit PlainCursor(Text text) : next(text.data), end(text.data + text.extent) {}
  GE_INLINE bool done() const { return next == end; }
  GE_INLINE u32 byte() const { return load(next); }
  GE_INLINE void advance() { ++next; }
};

struct CodedCursor {
  const SymbolTable* table;
  u32 next, end;  // From the table.
  Symbol held;    // What is left of the current symbol.

  GE_INLINE explicit CodedCursor(Text text)
      : table(table_of(text)),
        next(text.extent >> 32 & highest<i32>),
        end(next + code_count(text)) {
    next_symbol();
  }
  GE_INLINE bool done() const { return held.size == 0; }
  GE_INLINE u32 byte() const { return u8(held.bytes); }
  GE_INLINE void advance() {
    held.bytes >>= 8;
    if (--held.size == 0) next_symbol();
  }
  GE_INLINE void next_symbol() {
    held = {};
    if (next >= end) return;
    const u8* codes = reinterpret_cast<const u8*>(table);
    const u32 code = load(codes + next++);
    held = {load(table->symbols + code), load(table->sizes + code)};
    if (code == escape_code) held = {load(codes + next++), 1};
  }
};

// Negative, zero or positive as the first string is below, equal to or above the second.
template <class A, class B> GE_INLINE i32 compare_bytes(A a, B b) {
#pragma unroll 1
  for (; !a.done() && !b.done(); a.advance(), b.advance()) {
    if (const i32 difference = a.byte() - b.byte()) return difference;
  }
  return i32(b.done()) - i32(a.done());
}

// At least one of the two is coded.
static __device__ __noinline__ i32 compare_coded(Text a, Text b) {
  if (a.data == b.data && a.extent == b.extent) return 0;
  if (is_coded(a) && is_coded(b)) return compare_bytes(CodedCursor(a), CodedCursor(b));
  const i32 order =
      compare_bytes(CodedCursor(is_coded(a) ? a : b), PlainCursor(is_coded(a) ? b : a));
  return is_coded(a) ? order : -order;
}

GE_INLINE bool less_plain(Text a, Text b) {
  const u64 common = smaller(a.extent, b.extent);
#pragma unroll 1
  for (u64 i = 0; i < common; ++i) {
    const u8 x = load(a.data + i), y = load(b.data + i);
    if (x != y) return x < y;
  }
  return a.extent < b.extent;
}

GE_INLINE bool less(Text a, Text b) {
  return is_coded(a) || is_coded(b) ? compare_coded(a, b) < 0 : less_plain(a, b);
}

// Equal strings may have different codes, even under one table.
GE_INLINE bool equal(Text a, Text b) {
  if (is_coded(a) || is_coded(b)) return compare_coded(a, b) == 0;
  if (a.extent != b.extent) return false;
  if (a.data == b.data) return true;
#pragma unroll 1
  for (u64 i = 0; i < a.extent; ++i) {
    if (load(a.data + i) != load(b.data + i)) return false;
  }
  return true;
}

}  // namespace ge
