// Exponentials, logarithms, powers and angles.
//
// CUDA's own exp, log and pow may be a place or two off, even where the true result is a double, as
// pow(10, 2) and log10(1000) are. So these are worked out in pairs of doubles, to about 65 bits,
// and rounded once. Each is called, not inlined, since a thread's 32 rows would each have their
// copy.
#pragma once

#include "common/pairs.cuh"

namespace ge {
namespace elementary {

// The high part becomes the nearest double to the whole. It must be the larger already.
GE_INLINE Pair settled(f64 high, f64 low) { return {high + low, low - ((high + low) - high)}; }

GE_INLINE Pair sum(Pair a, Pair b) {
  const Pair rough = add(a, b);
  return settled(rough.high, rough.low);
}

GE_INLINE Pair product(Pair a, Pair b) {
  const Pair most = exact_product(a.high, b.high);
  return settled(most.high, fma(a.high, b.low, fma(a.low, b.high, most.low)));
}

GE_INLINE Pair ratio(f64 a, Pair b) {
  const f64 guess = a / b.high;
  return {guess, (fma(-guess, b.high, a) - guess * b.low) / b.high};
}

GE_INLINE Pair ln_2() { return {0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56}; }
GE_INLINE f64 infinity() { return bit_cast<f64>(0x7ffull << 52); }
GE_INLINE f64 not_a_number() { return bit_cast<f64>(0xfffull << 51); }
GE_INLINE f64 two_to_the(int power) { return bit_cast<f64>(u64(1023 + power) << 52); }

// Of a positive finite number, which is 2^twos times one near 1. That one is (1 + s) / (1 - s), and
// its logarithm is 2s (1 + s^2 / 3 + s^4 / 5 + ...). Only the first terms need pairs.
GE_INLINE Pair log_of(f64 x) {
  const bool is_tiny = x < 0x1p-1022;
  const i64 bits = bit_cast<i64>(is_tiny ? x * 0x1p54 : x);
  const i64 twos = (bits - bit_cast<i64>(0.7071)) >> 52;
  const f64 near_one = bit_cast<f64>(bits - twos * (1ll << 52));
  const Pair s = ratio(near_one - 1, add(to_pair(near_one), to_pair(1)));
  const Pair square = product(s, s);
  f64 tail = 0;
#pragma unroll
  for (int odd = 29; odd > 9; odd -= 2) tail = fma(tail, square.high, 2.0 / odd);
  Pair series = to_pair(tail);
#pragma unroll
  for (int odd = 9; odd > 0; odd -= 2)
    series = sum(ratio(2, to_pair(odd)), product(series, square));
  return sum(product(to_pair(twos - 54 * is_tiny), ln_2()), product(series, s));
}

// x is some times ln 2 and a small rest, whose exponential is a Taylor series.
GE_INLINE f64 exp_of(Pair x) {
  if (!(fabs(x.high) < 750)) return x.high < 0 ? 0 : x.high * infinity();
  const f64 twos = rint(x.high * 1.4426950408889634);
  const Pair rest = sum(x, product(to_pair(-twos), ln_2()));
  f64 tail = 0, factorial = 355687428096000;
#pragma unroll
  for (int n = 17; n > 4; factorial /= n--) tail = fma(tail, rest.high, 1 / factorial);
  Pair series = to_pair(tail);
#pragma unroll
  for (int n = 4; n >= 0; factorial /= larger(n--, 1))
    series = sum(ratio(1, to_pair(factorial)), product(series, rest));
  // In two steps, since the whole power of two may not be a double.
  const int half = int(twos) / 2;
  return series.high * two_to_the(half) * two_to_the(int(twos) - half);
}

static __device__ __noinline__ f64 scaled_log(f64 x, f64 scale_high, f64 scale_low) {
  if (x > 0 && x < infinity()) return product(log_of(x), {scale_high, scale_low}).high;
  return x == 0 ? -infinity() : x > 0 ? x : not_a_number();
}

}  // namespace elementary

static __device__ __noinline__ f64 exponential(f64 x) { return elementary::exp_of(to_pair(x)); }

GE_INLINE f64 logarithm(f64 x) { return elementary::scaled_log(x, 1, 0); }
GE_INLINE f64 logarithm2(f64 x) {
  return elementary::scaled_log(x, 0x1.71547652b82fep+0, 0x1.777d0ffda0d24p-56);
}
GE_INLINE f64 logarithm10(f64 x) {
  return elementary::scaled_log(x, 0x1.bcb7b1526e50ep-2, 0x1.95355baaafad3p-57);
}

// The special cases are C's.
static __device__ __noinline__ f64 power(f64 x, f64 y) {
  using namespace elementary;
  if (y == 2) return x * x;
  if (y == 0 || x == 1) return 1;
  const f64 base = fabs(x);
  const bool is_whole = rint(y) == y, is_odd = is_whole && rint(y / 2) != y / 2;
  if (x != x || y != y || (x < 0 && base < infinity() && !is_whole)) return not_a_number();
  f64 size = (base < 1) == (y < 0) ? infinity() : 0;
  if (base == 1) {
    size = 1;
  } else if (base > 0 && base < infinity() && fabs(y) < 0x1p70) {
    size = exp_of(product(log_of(base), to_pair(y)));
  }
  return is_odd && bit_cast<i64>(x) < 0 ? -size : size;
}

// These are CUDA's own.
static __device__ __noinline__ f64 sine(f64 x) { return sin(x); }
static __device__ __noinline__ f64 cosine(f64 x) { return cos(x); }
static __device__ __noinline__ f64 tangent(f64 x) { return tan(x); }
static __device__ __noinline__ f64 arc_sine(f64 x) { return asin(x); }
static __device__ __noinline__ f64 arc_cosine(f64 x) { return acos(x); }
static __device__ __noinline__ f64 arc_tangent(f64 x) { return atan(x); }

}  // namespace ge
