// Small arrays that come with a query: sets, tables and patterns.
#pragma once

#include "common/scalars.cuh"
#include "common/warp.cuh"

namespace ge {

template <class T> struct Items {
  const T* items;
  u64 count;

  // A dead row may hold any index.
  GE_INLINE T lookup(u32 index) const { return load(items + smaller(index, u32(count) - 1)); }

  // How many of the sorted items are at most `value`.
  GE_INLINE u32 search(T value) const {
    return partition_point(0, count, [&](u32 i) { return !less(value, load(items + i)); });
  }

  GE_INLINE bool member(T value) const {
    const u32 end = search(value);
    return end > 0 && equal(load(items + end - 1), value);
  }
};

// A LIKE pattern: bytes, and the three wildcards below.
struct Pattern {
  static constexpr u16 any_byte = 256, any_character = 257, any_text = 258;
  const u16* tokens;
  u64 count;

  // On a mismatch, only the latest `any_text` needs to take one more byte.
  template <class Cursor>
  static __device__ __noinline__ bool matches(const u16* tokens, u32 count, Text text) {
    u32 token = 0, retry_token = 0;
    Cursor cursor(text), retry = cursor;
    while (!cursor.done()) {
      const u32 wanted = token < count ? load(tokens + token) : ~0u, found = cursor.byte();
      if (wanted == any_text) {
        if (++token == count) return true;
        retry_token = token, retry = cursor;
      } else if (wanted == found || wanted == any_byte) {
        ++token, cursor.advance();
      } else if (wanted == any_character && found >> 6 != 2) {
        ++token, cursor.advance();
        while (!cursor.done() && cursor.byte() >> 6 == 2) cursor.advance();  // UTF-8 tail bytes.
      } else if (retry_token > 0) {
        retry.advance();
        token = retry_token, cursor = retry;
      } else {
        return false;
      }
    }
    while (token < count && load(tokens + token) == any_text) ++token;
    return token == count;
  }

  GE_INLINE bool match(Text text) const {
    return is_coded(text) ? matches<CodedCursor>(tokens, count, text)
                          : matches<PlainCursor>(tokens, count, text);
  }
};

}  // namespace ge
