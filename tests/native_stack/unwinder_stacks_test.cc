// Kinds of stack. unwinder_test.cc has the kinds of frame.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <atomic>
#include <span>
#include <thread>

#include "interpose/stack/unwinder.h"
#include "tests/native_stack/witness.h"

extern "C" void CallWithFramePointer(void (*callback)(), uintptr_t fp);

namespace gputrace::interpose {
namespace {

constexpr size_t kStackSize = size_t{256} * 1024;

class Mapping {
 public:
  explicit Mapping(size_t size)
      : bytes_(static_cast<char*>(
                   mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
               size) {}
  ~Mapping() { munmap(bytes_.data(), bytes_.size()); }
  std::span<char> bytes() const { return bytes_; }

 private:
  std::span<char> bytes_;
};

void RunAsCoroutine(std::span<char> stack, void (*body)()) {
  ucontext_t caller;
  ucontext_t coroutine;
  getcontext(&coroutine);
  coroutine.uc_stack = {.ss_sp = stack.data(), .ss_size = stack.size()};
  coroutine.uc_link = &caller;
  makecontext(&coroutine, body, 0);
  swapcontext(&caller, &coroutine);
}

void RunAsThread(std::span<char> stack, void (*body)()) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, stack.data(), stack.size());
  const auto start = [](void* function) -> void* {
    reinterpret_cast<void (*)()>(function)();
    return nullptr;
  };
  pthread_t thread;
  REQUIRE(pthread_create(&thread, &attributes, start, reinterpret_cast<void*>(body)) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

// Returns the wait status.
int RunAsChild(void (*body)()) {
  const pid_t child = fork();
  if (child == 0) body();
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

size_t frame_count;
void CountFrames() {
  uintptr_t addresses[64];
  frame_count = Unwind(addresses);
}

uintptr_t stale_frame;
void FollowStaleFrame() { CallWithFramePointer(CountFrames, stale_frame); }

// Unwinds twice, the second time with every system call but exit fatal. Ends the process.
void UnwindWarmAndExit() {
  sock_filter filter[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                          BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
                          BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                          BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)};
  const sock_fprog program = {std::size(filter), filter};
  static volatile bool warm = false;
  for (;;) {
    CountFrames();
    if (warm) _exit(frame_count >= 4 ? 0 : 1);
    warm = true;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) _exit(2);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) _exit(2);
  }
}

TEST_CASE("a signal handler unwinds into the interrupted code") {
  const int flags = GENERATE(0, SA_ONSTACK);
  static uintptr_t interrupted;
  Capture();
  const Mapping mapping(kStackSize);
  const stack_t stack = {.ss_sp = mapping.bytes().data(), .ss_size = kStackSize};
  stack_t previous_stack;
  REQUIRE(sigaltstack(&stack, &previous_stack) == 0);
  struct sigaction action = {};
  action.sa_flags = SA_SIGINFO | SA_RESETHAND | flags;
  action.sa_sigaction = [](int, siginfo_t*, void* context) {
    interrupted = InterruptedAt(context);
    Recurse(20);
  };
  REQUIRE(sigaction(SIGUSR1, &action, nullptr) == 0);
  raise(SIGUSR1);
  sigaltstack(&previous_stack, nullptr);
  witness.CheckAgrees(27, interrupted);
}

TEST_CASE("threads unwind at once, on new and reused stacks") {
  std::atomic<int> agreed = 0;
  for (int generation = 0; generation < 3; ++generation) {
    std::array<std::jthread, 4> threads;
    for (auto& thread : threads) {
      thread = std::jthread([&] {
        for (int depth = 0; depth < 100; ++depth) {
          Recurse(depth);
          agreed += witness.Ours() == witness.Theirs();
        }
      });
    }
  }
  CHECK(agreed == 3 * 4 * 100);
}

TEST_CASE("a coroutine unwinds to its start") {
  const Mapping stack(kStackSize);
  RunAsCoroutine(stack.bytes(), [] { Recurse(20); });
  witness.CheckAgrees(23);
}

TEST_CASE("a stack that has gone is not trusted because it was walked before") {
  const auto run = GENERATE(&RunAsCoroutine, &RunAsThread);
  const Mapping mapping(2 * kStackSize);
  const std::span<char> lost = mapping.bytes().last(kStackSize);
  // Deep enough to reach the half that stays.
  run(mapping.bytes(), [] { Recurse(kStackSize / 1024 + 20); });
  REQUIRE(mprotect(lost.data(), lost.size(), PROT_NONE) == 0);
  stale_frame = reinterpret_cast<uintptr_t>(&lost[kStackSize / 2]);
  frame_count = 0;
  run(mapping.bytes().first(kStackSize), FollowStaleFrame);
  CHECK(frame_count == 2);
}

TEST_CASE("a warm walk of a thread's own stack makes no system call") {
  CountFrames();
  SECTION("on the initial thread") { CHECK(RunAsChild(UnwindWarmAndExit) == 0); }
  SECTION("on another thread") {
    CHECK(RunAsChild([] { std::thread(UnwindWarmAndExit).join(); }) == 0);
  }
  SECTION("in the child of another thread") {
    int status = -1;
    std::thread([&] { status = RunAsChild(UnwindWarmAndExit); }).join();
    CHECK(status == 0);
  }
}

}  // namespace
}  // namespace gputrace::interpose
