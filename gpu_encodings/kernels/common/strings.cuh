// Lengths and parts of strings. A length is also found from FSST codes, but a part is a view of the
// string's own bytes, which must be plain.
#pragma once

#include "common/text.cuh"

namespace ge {

GE_INLINE i64 byte_count(Text text) { return is_coded(text) ? size_of(text) : text.extent; }

// How many of eight bytes continue a UTF-8 character, as those that start with the bits 10 do.
GE_INLINE u32 count_tails(u64 bytes) {
  const u64 tails = bytes & ~(bytes << 1) & 0x8080808080808080;
  return __popc(u32(tails) | u32(tails >> 33));
}

static __device__ __noinline__ i64 character_count(Text text) {
  i64 count = 0;
  if (is_coded(text)) {
    const SymbolTable* table = table_of(text);
    const auto heads = [&](u32 code, bool is_literal) {
      if (is_literal) return 1 - count_tails(code);
      return load(table->sizes + code) - count_tails(load(table->symbols + code));
    };
    for_each_code(text, heads, [&](u32 more) { count += more; });
    return count;
  }
#pragma unroll 1
  for (u64 done = 0; done < text.extent; done += 8) {
    const u32 left = smaller(text.extent - done, u64(8));
    count += left - count_tails(load_window(text.data + done, left) << (64 - 8 * left));
  }
  return count;
}

GE_INLINE bool is_tail(Text text, u64 byte) { return (load(text.data + byte) & 0xc0) == 0x80; }

// Where character `index` starts, or the string's end if it has too few. A negative index counts
// from the end, and stops at the start.
GE_INLINE u64 character_start(Text text, i64 index) {
  u64 byte = index < 0 ? text.extent : 0;
  for (; index < 0 && byte > 0; index += !is_tail(text, --byte)) {
  }
  for (; index > 0 && byte < text.extent; index -= byte == text.extent || !is_tail(text, byte))
    ++byte;
  return byte;
}

// Positions before the string's start or past its end are left out.
template <bool ByCharacter> GE_INLINE Text slice(Text text, i64 offset, i64 length) {
  const auto start_of = [&](i64 index) {
    if (ByCharacter) return character_start(text, index);
    const i64 size = text.extent;
    return u64(index < 0 ? larger(size + index, i64(0)) : smaller(index, size));
  };
  const bool reaches_end = offset < 0 ? offset + length >= 0 : u64(length) >= text.extent;
  const u64 start = start_of(offset), end = reaches_end ? text.extent : start_of(offset + length);
  return plain_text(text.data + start, end - start);
}

// Whether a character is among some that are in order. Its first byte says how long it is, so equal
// bytes from there on are the same character.
GE_INLINE bool is_listed(Text character, Text listed) {
  const u8 head = load(character.data);
#pragma unroll 1
  for (u64 at = 0; at + character.extent <= listed.extent; ++at) {
    if (is_tail(listed, at)) continue;
    if (load(listed.data + at) > head) break;
    if (equal(plain_text(listed.data + at, character.extent), character)) return true;
  }
  return false;
}

template <bool Start, bool End> __device__ __noinline__ Text strip(Text text, Text listed) {
  text = plain_text(text.data, text.extent);
  while (Start && text.extent > 0) {
    const u64 size = character_start(text, 1);
    if (!is_listed(plain_text(text.data, size), listed)) break;
    text = plain_text(text.data + size, text.extent - size);
  }
  while (End && text.extent > 0) {
    const u64 last = character_start(text, -1);
    if (!is_listed(plain_text(text.data + last, text.extent - last), listed)) break;
    text = plain_text(text.data, last);
  }
  return text;
}

}  // namespace ge
