// Just enough of CUDA to compile the kernels' own headers with a host compiler.
// Each thread is a fiber (fibers.cpp), which yields at barriers and warp intrinsics.
#pragma once

#define __device__
#define __global__
#define __forceinline__ inline
// Without optimisation, g++ compiles a static function that nothing calls, unless it is inline.
#define __noinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__
#define memcpy __builtin_memcpy
#define acos __builtin_acos
#define asin __builtin_asin
#define atan __builtin_atan
#define ceil __builtin_ceil
#define cos __builtin_cos
#define fabs __builtin_fabs
#define floor __builtin_floor
#define fma __builtin_fma
#define fmod __builtin_fmod
#define rint __builtin_rint
#define round __builtin_round
#define sin __builtin_sin
#define sqrt __builtin_sqrt
#define tan __builtin_tan
#define trunc __builtin_trunc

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

// These are in intrinsics.cpp, so that each kernel does not compile them again.
void __syncthreads();
void __threadfence();
void __syncwarp();
unsigned __shfl_sync(unsigned, unsigned word, unsigned lane);
unsigned __shfl_xor_sync(unsigned, unsigned word, unsigned step);
unsigned __ballot_sync(unsigned, bool predicate);
bool __any_sync(unsigned, bool predicate);
unsigned __match_any_sync(unsigned, unsigned word);

unsigned __umulhi(unsigned a, unsigned b);
int __popc(unsigned word);
int __ffs(unsigned word);
int __clz(unsigned word);
unsigned __brev(unsigned word);
unsigned __byte_perm(unsigned low, unsigned high, unsigned selector);
unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift);
unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift);
unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift);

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
