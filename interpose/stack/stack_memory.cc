#include "interpose/stack/stack_memory.h"

#include <atomic>

#include "interpose/arch/registers.h"
#include "interpose/system/kernel.h"

// Where the initial thread's stack pointer began, as the loader saw it.
extern "C" void* __libc_stack_end;  // NOLINT(bugprone-reserved-identifier)

namespace gputrace::interpose {
namespace {

// A stack pointer further than this below the checked part is taken for another stack's, unprobed.
constexpr size_t kMaxGrowth = size_t{64} << 20;

// The checked part of the thread's own stack: readable without a gap from `low` to the top. A new
// thread starts afresh even on a reused stack. Each field is true on its own, so a signal handler
// may update them at any point.
struct OwnStack {
  std::atomic<uintptr_t> low;  // Set after `high`.
  std::atomic<uintptr_t> high;
  std::atomic<uintptr_t> gap;  // An unreadable page that the stack lies above.
};
constinit thread_local OwnStack own_stack;

// Once known, tells the initial thread from one that has the pid as its id because it forked.
constinit std::atomic<uintptr_t> initial_thread;

uintptr_t InitialStackTop() {
  return PageOf(reinterpret_cast<uintptr_t>(__libc_stack_end)) + PageSize();
}

// glibc puts the control block of every thread but the initial one at the top of its stack.
uintptr_t OwnStackTop() {
  const uintptr_t initial = initial_thread.load(std::memory_order_relaxed);
  const bool is_initial =
      initial != 0 ? initial == ThreadPointer() : Sys(SYS_gettid) == Sys(SYS_getpid);
  return is_initial ? InitialStackTop() : ThreadPointer();
}

// Extends the checked part down to `sp` if no guard page or hole lies between them.
[[gnu::noinline]] void GrowOwnStack(uintptr_t sp) {
  const bool known = own_stack.low != 0;
  const uintptr_t high = known ? own_stack.high.load() : OwnStackTop();
  const uintptr_t low = known ? own_stack.low.load() : high;
  if (sp >= low || low - sp > kMaxGrowth || PageOf(sp) <= own_stack.gap) return;
  // Upwards, because probing below the initial stack would make the kernel extend it.
  for (uintptr_t page = PageOf(sp); page < low; page += PageSize()) {
    if (!Readable(page)) {
      own_stack.gap = page;
      return;
    }
  }
  own_stack.high = high;
  own_stack.low = PageOf(sp);
  if (high == InitialStackTop()) initial_thread.store(ThreadPointer(), std::memory_order_relaxed);
}

}  // namespace

StackMemory::Window StackMemory::OwnWindow() {
  const uintptr_t low = own_stack.low;
  return low == 0 ? Window{} : Window::Between(low, own_stack.high);
}

[[gnu::hot]] std::span<const uintptr_t> StackMemory::OwnFrom(const void* frame) {
  const auto address = reinterpret_cast<uintptr_t>(frame);
  if (!OwnWindow().Holds(address)) return {};
  return {static_cast<const uintptr_t*>(frame), (own_stack.high - address) / sizeof(uintptr_t)};
}

StackMemory::Window StackMemory::WindowForStack(uintptr_t sp) {
  if (!OwnWindow().Holds(sp)) GrowOwnStack(sp);
  return OwnWindow();
}

StackMemory::Window StackMemory::WindowForSlot(uintptr_t address) {
  if (const Window own = OwnWindow(); own.Holds(address)) return own;
  if (!Readable(address, sizeof(uintptr_t))) return {};
  return Window::Between(PageOf(address), PageOf(address + sizeof(uintptr_t) - 1) + PageSize());
}

}  // namespace gputrace::interpose
