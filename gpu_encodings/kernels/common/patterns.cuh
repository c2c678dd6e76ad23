// LIKE patterns, which also serve for suffixes and substrings. A thread matches one string.
#pragma once

#include "common/text.cuh"
#include "common/warp.cuh"

namespace ge {

// Most patterns are an automaton, whose `steps` give the next state by state and byte. It may also
// have steps for the codes of some symbol tables, with which a coded string is never decoded.
struct Automaton {
  struct ForTable {
    const SymbolTable* table;
    u64 steps;  // In bytes from the first of these.
  };
  // These are in the order of their addresses. After them come 256 bytes that say which states
  // accept, and then the steps for plain strings.
  const ForTable* tables;
  u32 count, start;

  GE_INLINE const u8* accepting() const { return reinterpret_cast<const u8*>(tables + count); }
  GE_INLINE const u8* plain_steps() const { return accepting() + 256; }
  // No byte leaves the first two states.
  static GE_INLINE bool is_open(u32 state) { return state > 1; }

  GE_INLINE u32 run(const u8* steps, const u8* bytes, u64 size) const {
    u32 state = start;
#pragma unroll 1
    for (u64 done = 0; done < size && is_open(state); done += 8) {
      const u32 left = smaller(size - done, u64(8));
      const u64 window = load_window(bytes + done, left);
#pragma unroll
      for (u32 i = 0; i < 8; ++i) {
        const u32 state_and_byte = __byte_perm(window >> i / 4 * 32, state, 0x5540 + i % 4);
        if (i < left) state = load(steps + state_and_byte);
      }
    }
    return state;
  }

  GE_INLINE u32 run_coded(Text text) const {
    const SymbolTable* table = table_of(text);
    const u32 place =
        partition_point(0, count, [&](u32 i) { return load(&tables[i].table) < table; });
    if (place < count && load(&tables[place].table) == table) {
      const u8* steps = reinterpret_cast<const u8*>(tables) + load(&tables[place].steps);
      return run(steps, text.data, code_count(text));
    }
    u32 state = start;
#pragma unroll 1
    for (CodedCursor cursor(text); !cursor.done() && is_open(state); cursor.advance()) {
      state = load(plain_steps() + state * 256 + cursor.byte());
    }
    return state;
  }
};

// Tokens are bytes, and the three wildcards below. A character in any case is `any_text` plus the
// number of its spellings, and then the bytes of each in two tokens, the last byte lowest.
struct Pattern {
  static constexpr u16 any_byte = 256, any_character = 257, any_text = 258;
  static constexpr u32 no_automaton = 256;
  const void* data;  // An automaton's, or if that would have too many states, the tokens.
  u64 count;         // Of the automaton's tables, or of the tokens.
  u64 start;         // The automaton's first state.

  // Takes the next character if it is among the spellings that follow the token.
  template <class Cursor> static GE_INLINE bool take_spelling(const u16* token, Cursor& cursor) {
    Cursor after = cursor;
    u32 bytes = 0;
    do {
      bytes = bytes << 8 | after.byte(), after.advance();
    } while (!after.done() && after.byte() >> 6 == 2);
    bool is_found = false;
    for (u32 i = 2 * (load(token) - any_text); i > 0; i -= 2)
      is_found |= bytes == (u32(load(token + i - 1)) << 16 | load(token + i));
    if (is_found) cursor = after;
    return is_found;
  }

  // On a mismatch, only the latest `any_text` needs to take one more byte.
  template <class Cursor> static GE_INLINE bool backtrack(const u16* tokens, u32 count, Text text) {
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
      } else if (token < count && wanted > any_text && take_spelling(tokens + token, cursor)) {
        token += 1 + 2 * (wanted - any_text);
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

  template <bool Coded>
  static __device__ __noinline__ bool matches(const void* data, u32 count, u32 start, Text text) {
    if (start == no_automaton) {
      using Cursor = Choose<Coded, CodedCursor, PlainCursor>;
      return backtrack<Cursor>(static_cast<const u16*>(data), count, text);
    }
    const Automaton automaton = {static_cast<const Automaton::ForTable*>(data), count, start};
    const u32 state = Coded ? automaton.run_coded(text)
                            : automaton.run(automaton.plain_steps(), text.data, text.extent);
    return load(automaton.accepting() + state);
  }

  GE_INLINE bool match(Text text) const {
    return is_coded(text) ? matches<true>(data, count, start, text)
                          : matches<false>(data, count, start, text);
  }
};

}  // namespace ge
