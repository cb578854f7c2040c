// A signal handler starts with every register that could hold the mark, so it is the thread's. In a
// process that has a handler which blocks SIGBUS, no thread has it. Few processes have one.
#pragma once

#include <atomic>

namespace gputrace::interpose {

inline constexpr bool kHandlersInheritMark = true;

// The kernel's lock on a process's actions orders a store before any run of the new handler.
inline constinit std::atomic<bool> has_blocking_handler;
inline constinit thread_local std::atomic<bool> thread_is_marked;

inline void ExpectBlockingHandler() { has_blocking_handler.store(true, std::memory_order_relaxed); }

inline bool ContextIsMarked() {
  return thread_is_marked.load(std::memory_order_relaxed) &&
         !has_blocking_handler.load(std::memory_order_relaxed);
}

inline void MarkContext(bool marked) { thread_is_marked.store(marked, std::memory_order_relaxed); }

}  // namespace gputrace::interpose
