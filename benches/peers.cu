// What the benchmarks compare against, all on plain data: the memory ceilings, CUB, and a
// hand-written fused kernel for TPC-H Q6. Called through ctypes.
#include <cub/cub.cuh>

namespace {

constexpr int threads = 256;
using i64 = long long;

__global__ void read_kernel(const int4* data, size_t count, int* sink) {
  int seen = 0;
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const size_t i = (blockIdx.x * size_t(4) + k) * threads + threadIdx.x;
    const int4 v = i < count ? __ldg(data + i) : int4{};
    seen ^= v.x ^ v.y ^ v.z ^ v.w;
  }
  if (seen == 0x12345678) *sink = seen;
}

// Two rows a thread, so that the 64-bit columns load 16 bytes at a time. 28 bytes a row.
__global__ void q6_kernel(const int2* day, const longlong2* discount, const longlong2* quantity,
                          const longlong2* price, size_t pairs, unsigned long long* revenue) {
  const auto row = [](int day, i64 discount, i64 quantity, i64 price) {
    const bool kept = day >= 8766 & day < 9131 & discount >= 5 & discount <= 7 & quantity < 2400;
    return price * discount * kept;
  };
  i64 sum = 0;
#pragma unroll
  for (int k = 0; k < 8; ++k) {
    const size_t i = (blockIdx.x * size_t(8) + k) * threads + threadIdx.x;
    if (i >= pairs) break;
    const int2 t = __ldcs(day + i);
    const longlong2 d = __ldcs(discount + i), q = __ldcs(quantity + i), p = __ldcs(price + i);
    sum += row(t.x, d.x, q.x, p.x) + row(t.y, d.y, q.y, p.y);
  }
  sum = cub::BlockReduce<i64, threads>().Sum(sum);
  if (threadIdx.x == 0) atomicAdd(revenue, sum);
}

struct Below {
  int limit;
  __device__ bool operator()(int value) const { return value < limit; }
};

}  // namespace

extern "C" {

int read_all(const int4* data, size_t bytes, int* sink) {
  read_kernel<<<bytes / 16 / (4 * threads) + 1, threads>>>(data, bytes / 16, sink);
  return cudaGetLastError();
}

int plain_q6(const int2* day, const longlong2* discount, const longlong2* quantity,
             const longlong2* price, size_t rows, unsigned long long* revenue) {
  cudaMemsetAsync(revenue, 0, sizeof *revenue);
  q6_kernel<<<rows / 2 / (8 * threads) + 1, threads>>>(day, discount, quantity, price, rows / 2,
                                                       revenue);
  return cudaGetLastError();
}

int cub_sum(void* scratch, size_t bytes, const int* values, size_t rows, i64* total) {
  return cub::DeviceReduce::Sum(scratch, bytes, values, total, int(rows));
}

int cub_select(void* scratch, size_t bytes, const int* values, size_t rows, i64 limit, int* kept,
               int* count) {
  return cub::DeviceSelect::If(scratch, bytes, values, kept, count, int(rows), Below{int(limit)});
}

int cub_reduce_by_key(void* scratch, size_t bytes, const int* keys, const int* values, size_t rows,
                      int* run_keys, int* totals, int* count) {
  return cub::DeviceReduce::ReduceByKey(scratch, bytes, keys, run_keys, values, totals, count,
                                        cuda::std::plus<>(), int(rows));
}
}
