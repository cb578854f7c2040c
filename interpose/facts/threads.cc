#include "interpose/facts/threads.h"

#include <array>

#include "interpose/facts/handles.h"
#include "interpose/process/real_function.h"
#include "trace_format/limited.h"

namespace gputrace::interpose {
namespace {

// Before glibc 2.34 these are in libpthread, which the program may not have loaded.
template <typename Signature>
constexpr Hook<Signature> Optional(const char* name) {
  return {name, kNoResource, kNoSyscall};
}
constinit auto create_key = Optional<int(pthread_key_t*, void (*)(void*))>("pthread_key_create");
constinit auto delete_key = Optional<int(pthread_key_t)>("pthread_key_delete");
constinit auto set_key = Optional<int(pthread_key_t, const void*)>("pthread_setspecific");
constinit auto init_attributes = Optional<int(pthread_attr_t*)>("pthread_attr_init");
constinit auto get_size =
    Optional<int(const pthread_attr_t*, size_t*)>("pthread_attr_getstacksize");
constinit auto get_state =
    Optional<int(const pthread_attr_t*, int*)>("pthread_attr_getdetachstate");

// glibc keeps the values of this many keys in the thread itself, and calls calloc for the others.
constexpr pthread_key_t kInlineKeys = 32;
constexpr pthread_key_t kNotTried = -1U;
constexpr pthread_key_t kNoKey = -2U;
std::atomic<pthread_key_t> end_key = kNotTried;

void RecordEnd(void* /*unused*/) {
  static constinit Call call("thread-exit", format::kThread);
  RecordHandleRelease(call, pthread_self());
}

// The last of the inline ones, so that the program's own keys get the numbers that they always do.
pthread_key_t TakeKey() {
  std::array<pthread_key_t, kInlineKeys> taken = {};
  size_t count = 0;
  for (pthread_key_t key = 0; count < taken.size() && create_key(&key, RecordEnd) == 0;) {
    if (key >= kInlineKeys) {
      delete_key(key);
      break;
    }
    taken[count++] = key;
  }
  for (size_t i = 0; i + 1 < count; ++i) delete_key(taken[i]);
  return count == 0 ? kNoKey : taken[count - 1];
}

// By its first thread, a large program may have taken them all.
[[gnu::constructor]] void TakeKeyEarly() {
  if (CurrentRole() == Role::kTraced) CanFollowThreads();
}

}  // namespace

ThreadFacts FactsOf(const pthread_attr_t* attributes) {
  const ErrnoKept errno_kept;
  ThreadFacts facts;
  pthread_attr_t defaults;  // It owns nothing, and so needs no destroying.
  if (attributes == nullptr && init_attributes(&defaults) != 0) return facts;
  if (attributes == nullptr) attributes = &defaults;
  int state = PTHREAD_CREATE_JOINABLE;
  get_size(attributes, &facts.stack_size);
  get_state(attributes, &state);
  facts.detached = state != PTHREAD_CREATE_JOINABLE;
  return facts;
}

bool CanFollowThreads() {
  const ErrnoKept errno_kept;
  pthread_key_t known = end_key.load();
  if (known == kNotTried && create_key.real() != nullptr) {
    const pthread_key_t key = TakeKey();
    if (!end_key.compare_exchange_strong(known, key) && key != kNoKey) delete_key(key);
  }
  return end_key.load() < kInlineKeys;
}

void RecordThread(Call& call, pthread_t thread, const ThreadFacts& facts) {
  static constinit Call as_joinable("pthread_create", format::kJoinableThread);
  Recording recording;
  if (!recording) return;
  format::Acquire record = {
      .call = recording.Id(call), .stack = facts.stack, .key = {thread}, .size = facts.stack_size};
  recording.Write(record);
  if (facts.detached) return;
  record.call = recording.Id(as_joinable);
  record.further = 1;
  recording.Write(record);
}

void FollowThisThread() { set_key(end_key.load(), &end_key); }

}  // namespace gputrace::interpose
