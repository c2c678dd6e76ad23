// Runs a kernel on the host, one block at a time, with each thread as a fiber.
// Blocks and lanes run in an order that changes between launches, and shared memory starts as junk,
// so that a missing barrier or initialisation shows.
#include <sys/mman.h>
#include <ucontext.h>

#include <cstring>

#include "cuda_shim.h"

Dimension threadIdx, blockIdx, gridDim;

namespace ge {
ulonglong2 ge_shared[256 * 1024 / sizeof(ulonglong2)];
}

namespace {

constexpr unsigned max_threads = 1024, stack_bytes = 1 << 20;
enum Status { ok, diverged, shared_overrun };

struct Fiber {
  void* resume[5];
  bool made, running, at_barrier;
};
struct WarpState {
  unsigned words[2][32], arrived, round;
  int intrinsic;
};

Fiber fibers[max_threads];
WarpState warps[max_threads / 32];
void* scheduler[5];
void (*kernel)(const void*);
const void* arguments;
unsigned at_barrier, barrier_round, launches;
int barrier_any[2];
bool progress, mismatch;

// swapcontext makes a system call each time; these do not. `noipa` stops the compiler from
// concluding that no memory changes across a switch.
__attribute__((noipa)) void jump(void** to) { __builtin_longjmp(to, 1); }
__attribute__((noipa)) void switch_to(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}
void yield() { switch_to(fibers[threadIdx.x].resume, scheduler); }

void fiber_main() {
  for (;;) {
    kernel(arguments);
    fibers[threadIdx.x].running = false;
    progress = true;
    yield();
  }
}

__attribute__((noipa)) void start(Fiber& fiber) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  context.uc_stack.ss_size = stack_bytes;
  makecontext(&context, fiber_main, 0);
  fiber.made = true;
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

bool run_block(unsigned threads, bool backwards) {
  std::memset(warps, 0, sizeof warps);
  at_barrier = barrier_any[0] = barrier_any[1] = 0;
  for (unsigned i = 0; i < threads; ++i) fibers[i].running = true;
  for (unsigned running = threads; running > 0;) {
    progress = mismatch = false;
    running = 0;
    for (unsigned i = 0; i < threads; ++i) {
      Fiber& fiber = fibers[threadIdx.x = backwards ? threads - 1 - i : i];
      if (fiber.running && !fiber.at_barrier) {
        fiber.made ? switch_to(scheduler, fiber.resume) : start(fiber);
      }
      running += fiber.running;
    }
    if (running > 0 && at_barrier == running) {
      for (unsigned i = 0; i < threads; ++i) fibers[i].at_barrier = false;
      at_barrier = barrier_any[++barrier_round % 2] = 0;
    } else if (mismatch || !progress) {
      std::memset(fibers, 0, sizeof fibers);
      return false;
    }
  }
  return true;
}

}  // namespace

const unsigned* warp_exchange(unsigned word, int intrinsic) {
  WarpState& warp = warps[threadIdx.x / 32];
  const unsigned round = warp.round;
  mismatch |= warp.arrived > 0 && warp.intrinsic != intrinsic;
  warp.intrinsic = intrinsic;
  warp.words[round % 2][threadIdx.x % 32] = word;
  progress = true;
  if (++warp.arrived == 32) warp.arrived = 0, ++warp.round;
  while (warp.round == round) yield();
  return warp.words[round % 2];
}

int __syncthreads_or(int predicate) {
  const unsigned round = barrier_round % 2;
  barrier_any[round] |= predicate;
  fibers[threadIdx.x].at_barrier = progress = true;
  ++at_barrier;
  yield();
  return barrier_any[round];
}

extern "C" int launch(void (*entry)(const void*), const void* words, unsigned blocks,
                      unsigned threads, unsigned shared_bytes) {
  constexpr unsigned guard_bytes = 4096;
  auto* shared = reinterpret_cast<unsigned char*>(ge::ge_shared);
  const bool backwards = ++launches % 2;
  kernel = entry, arguments = words, gridDim.x = blocks;
  for (unsigned i = 0; i < blocks; ++i) {
    blockIdx.x = backwards ? blocks - 1 - i : i;
    std::memset(shared, 0xa5, shared_bytes + guard_bytes);
    if (!run_block(threads, backwards)) return diverged;
    for (unsigned byte = 0; byte < guard_bytes; ++byte) {
      if (shared[shared_bytes + byte] != 0xa5) return shared_overrun;
    }
  }
  return ok;
}
