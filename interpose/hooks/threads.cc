// Starting and joining threads. One that runs none of the user's code is known by the line that
// started it.
#include "interpose/facts/threads.h"

#include <linux/futex.h>

#include <array>
#include <ctime>
#include <utility>

#include "interpose/arch/trampolines.h"
#include "interpose/facts/handles.h"
#include "interpose/facts/mappings.h"
#include "interpose/hooks/hook.h"
#include "interpose/stack/capture.h"
#include "trace_format/limited.h"

namespace gputrace::interpose {
namespace {

using format::kJoinableThread;

// A timer that starts its own successor would otherwise make each of its stacks a new one.
constexpr uint32_t kMaxStartDepth = 4;

enum Stage : uint32_t { kUnrecorded, kRecording, kAwaited, kRecorded };

// What a new thread and its creator share, each for a moment.
struct Ticket {
  std::atomic<uint32_t> users;
  std::atomic<Stage> stage;
  ThreadRoutine routine;
  uint32_t started_by;
  uint32_t start_depth;
  Call* call;  // Null if the thread is not followed.
  ThreadFacts facts;
};
constinit std::array<Ticket, 1024> tickets = {};

Ticket* IssueTicket(Call& call, ThreadRoutine routine, const pthread_attr_t* attributes) {
  Recording recording;
  if (!recording) return nullptr;
  for (Ticket& ticket : tickets) {
    uint32_t unused = 0;
    if (!ticket.users.compare_exchange_strong(unused, 2, std::memory_order_acquire)) continue;
    const bool deeper = thread_state.start_depth < kMaxStartDepth;
    ticket.stage.store(kUnrecorded);
    ticket.routine = routine;
    ticket.started_by = deeper ? StackOf(recording) : thread_state.started_by;
    ticket.start_depth = thread_state.start_depth + (deeper ? 1 : 0);
    ticket.call = CanFollowThreads() ? &call : nullptr;
    ticket.facts = FactsOf(attributes);
    ticket.facts.stack = StackOf(recording);
    return &ticket;
  }
  return nullptr;
}

// Either of the two may go on to end or detach the thread, so its start must be in the trace before
// either does. The first to get here records it, and the other waits for that. Until then the
// thread has run none of its own code, and so cannot have freed `*thread`.
void HandIn(Ticket& ticket, const pthread_t* thread) {
  Stage stage = kUnrecorded;
  if (ticket.call != nullptr && ticket.stage.compare_exchange_strong(stage, kRecording)) {
    RecordThread(*ticket.call, *thread, ticket.facts);
    if (ticket.stage.exchange(kRecorded) == kAwaited)
      Sys(SYS_futex, &ticket.stage, FUTEX_WAKE_PRIVATE, 1);
  } else if (stage == kRecording && ticket.stage.compare_exchange_strong(stage, kAwaited)) {
    const timespec patience = {.tv_sec = 1};
    Sys(SYS_futex, &ticket.stage, FUTEX_WAIT_PRIVATE, kAwaited, &patience);
  }
  ticket.users.fetch_sub(1, std::memory_order_release);
}

// These can fail and leave the thread as it was, so the release comes afterwards.
int Joined(Call& call, int error, pthread_t thread) {
  if (error == 0) RecordHandleRelease(call, thread);
  return error;
}

}  // namespace

HOOK(format::kThread, int, pthread_create,
     (pthread_t * thread, const pthread_attr_t* attributes, void* (*run)(void*), void* argument)) {
  Ticket* ticket = IssueTicket(real_pthread_create, {run, argument}, attributes);
  const bool followed = ticket != nullptr && ticket->call != nullptr;
  const int error = ticket == nullptr
                        ? real_pthread_create(thread, attributes, run, argument)
                        : real_pthread_create(thread, attributes, gputrace_thread_entry, ticket);
  if (ticket != nullptr) error == 0 ? HandIn(*ticket, thread) : ticket->users.store(0);
  // glibc also reports a stack that it could not map as EAGAIN.
  if (error == EAGAIN)
    RecordOutOfMemory(real_pthread_create, FactsOf(attributes).stack_size, error);
  if (error == 0 && !followed && real_pthread_create.refused.load())
    RecordRecovery(real_pthread_create);
  return error;
}

extern "C" ThreadRoutine gputrace_thread_started(void* handed) {
  auto* ticket = static_cast<Ticket*>(handed);
  // A pointer left here would hide a leak from a leak checker.
  const ThreadRoutine routine = std::exchange(ticket->routine, {});
  thread_state.started_by = ticket->started_by;
  thread_state.start_depth = ticket->start_depth;
  if (ticket->call != nullptr) FollowThisThread();
  const pthread_t self = pthread_self();
  HandIn(*ticket, &self);
  return routine;
}

HOOK(kJoinableThread, int, pthread_detach, (pthread_t thread)) {
  RecordHandleRelease(real_pthread_detach, thread);
  return real_pthread_detach(thread);
}

HOOK(kJoinableThread, int, pthread_join, (pthread_t thread, void** result)) {
  RecordHandleRelease(real_pthread_join, thread);
  return real_pthread_join(thread, result);
}

HOOK(kJoinableThread, int, pthread_tryjoin_np, (pthread_t thread, void** result)) {
  return Joined(real_pthread_tryjoin_np, real_pthread_tryjoin_np(thread, result), thread);
}

HOOK(kJoinableThread, int, pthread_timedjoin_np,
     (pthread_t thread, void** result, const timespec* until)) {
  return Joined(real_pthread_timedjoin_np, real_pthread_timedjoin_np(thread, result, until),
                thread);
}

HOOK(kJoinableThread, int, pthread_clockjoin_np,
     (pthread_t thread, void** result, clockid_t clock, const timespec* until)) {
  return Joined(real_pthread_clockjoin_np, real_pthread_clockjoin_np(thread, result, clock, until),
                thread);
}

}  // namespace gputrace::interpose
