// Just enough of CUDA to compile the kernels' own headers with a host compiler.
// Each thread is a fiber (fibers.cpp), which yields at barriers and warp intrinsics.
#pragma once

#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__
#define memcpy __builtin_memcpy
#define fabs __builtin_fabs
#define fma __builtin_fma
#define fmod __builtin_fmod
#define rint __builtin_rint
#define round __builtin_round
#define sqrt __builtin_sqrt

struct alignas(16) ulonglong2 {
  unsigned long long x, y;
};
struct Dimension {
  unsigned x;
};

extern "C" {
extern Dimension threadIdx, blockIdx, gridDim;
// Each lane gives a word and gets all 32, once the whole warp has made the same call.
const unsigned* warp_exchange(unsigned word, int intrinsic);
int __syncthreads_or(int predicate);
}

inline void __syncthreads() { __syncthreads_or(0); }
inline void __threadfence() {}
inline void __syncwarp() { warp_exchange(0, 0); }
inline unsigned __shfl_sync(unsigned, unsigned word, unsigned lane) {
  return warp_exchange(word, 1)[lane % 32];
}
inline unsigned __shfl_xor_sync(unsigned, unsigned word, unsigned step) {
  return warp_exchange(word, 2)[threadIdx.x % 32 ^ step];
}
inline unsigned __reduce_add_sync(unsigned, unsigned word) {
  const unsigned* words = warp_exchange(word, 3);
  unsigned sum = 0;
  for (int lane = 0; lane < 32; ++lane) sum += words[lane];
  return sum;
}
inline unsigned __ballot_sync(unsigned, bool predicate) {
  return __reduce_add_sync(0, unsigned(predicate) << threadIdx.x % 32);
}
inline bool __any_sync(unsigned, bool predicate) { return __ballot_sync(0, predicate); }

inline unsigned __reduce_max_sync(unsigned, unsigned word) {
  const unsigned* words = warp_exchange(word, 4);
  for (int lane = 0; lane < 32; ++lane) word = words[lane] > word ? words[lane] : word;
  return word;
}
inline unsigned __match_any_sync(unsigned, unsigned word) {
  const unsigned* words = warp_exchange(word, 5);
  unsigned peers = 0;
  for (int lane = 0; lane < 32; ++lane) peers |= unsigned(words[lane] == word) << lane;
  return peers;
}

inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline int __popc(unsigned word) { return __builtin_popcount(word); }
inline int __ffs(unsigned word) { return __builtin_ffs(word); }
inline int __clz(unsigned word) { return word ? __builtin_clz(word) : 32; }
inline unsigned __brev(unsigned word) {
  unsigned result = 0;
  for (int bit = 0; bit < 32; ++bit) result |= (word >> bit & 1) << (31 - bit);
  return result;
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return result;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) >> shift % 32;
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) << shift % 32 >> 32;
}
inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return shift < 32 ? __funnelshift_l(low, high, shift) : low;
}

template <class T> T __ldg(const T* from) { return *from; }
template <class T> T __ldcg(const T* from) { return *from; }
template <class T> T __ldca(const T* from) { return *from; }
template <class T> void __stcg(T* to, T value) { *to = value; }
template <class T> void __stcs(T* to, T value) { *to = value; }

template <class T, class Update> T atomic_update(T* word, Update update) {
  const T old = *word;
  *word = update(old);
  return old;
}
inline unsigned atomicOr(unsigned* word, unsigned bits) {
  return atomic_update(word, [=](unsigned old) { return old | bits; });
}
inline unsigned atomicInc(unsigned* word, unsigned limit) {
  return atomic_update(word, [=](unsigned old) { return old >= limit ? 0 : old + 1; });
}
template <class T> T atomicAdd(T* word, T value) {
  return atomic_update(word, [=](T old) { return old + value; });
}
template <class T> T atomicMin(T* word, T value) {
  return atomic_update(word, [=](T old) { return value < old ? value : old; });
}
template <class T> T atomicMax(T* word, T value) {
  return atomic_update(word, [=](T old) { return value > old ? value : old; });
}
template <class T> T atomicExch(T* word, T value) {
  return atomic_update(word, [=](T) { return value; });
}
template <class T> T atomicCAS(T* word, T expected, T value) {
  return atomic_update(word, [=](T old) { return old == expected ? value : old; });
}
