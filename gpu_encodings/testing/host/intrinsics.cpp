// CUDA's warp and integer intrinsics, for kernels that run on the host.
#include "cuda_shim.h"

void __syncthreads() { __syncthreads_or(0); }
void __threadfence() {}
void __syncwarp() { warp_exchange(0, 0); }
unsigned __shfl_sync(unsigned, unsigned word, unsigned lane) {
  return warp_exchange(word, 1)[lane % 32];
}
unsigned __shfl_xor_sync(unsigned, unsigned word, unsigned step) {
  return warp_exchange(word, 2)[threadIdx.x % 32 ^ step];
}
unsigned __ballot_sync(unsigned, bool predicate) {
  const unsigned* words = warp_exchange(predicate, 3);
  unsigned lanes = 0;
  for (int lane = 0; lane < 32; ++lane) lanes |= words[lane] << lane;
  return lanes;
}
bool __any_sync(unsigned, bool predicate) { return __ballot_sync(0, predicate); }

unsigned __match_any_sync(unsigned, unsigned word) {
  const unsigned* words = warp_exchange(word, 4);
  unsigned peers = 0;
  for (int lane = 0; lane < 32; ++lane) peers |= unsigned(words[lane] == word) << lane;
  return peers;
}

unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
int __popc(unsigned word) { return __builtin_popcount(word); }
int __ffs(unsigned word) { return __builtin_ffs(word); }
int __clz(unsigned word) { return word ? __builtin_clz(word) : 32; }
unsigned __brev(unsigned word) {
  unsigned result = 0;
  for (int bit = 0; bit < 32; ++bit) result |= (word >> bit & 1) << (31 - bit);
  return result;
}
unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return result;
}
unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) >> shift % 32;
}
unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) << shift % 32 >> 32;
}
unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return shift < 32 ? __funnelshift_l(low, high, shift) : low;
}
