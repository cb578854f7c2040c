// Kinds of frame. unwinder_stacks_test.cc has the kinds of stack.
#include "interpose/stack/unwinder.h"

#include <alloca.h>
#include <dlfcn.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <random>
#include <string>

#include "interpose/loader/modules.h"
#include "tests/native_stack/witness.h"

extern "C" {
void CallWithoutCfi(void (*callback)());
void CallWithFramePointer(void (*callback)(), uintptr_t fp);
void CallAsSignalFrame(void (*callback)(), uintptr_t sp, uintptr_t pc);
void CallSingleStepping(void (*callback)());
void CallSigned(void (*callback)());
}

namespace gputrace::interpose {
namespace {

volatile size_t unknown_size = 100;

[[gnu::noinline]] void WithAlloca(void (*callback)()) {
  void* const bytes = alloca(unknown_size);
  callback();
  KeepFrame(bytes);
}

[[gnu::noinline]] void OverAligned(void (*callback)()) {
  alignas(256) char bytes[256] = {};
  callback();
  KeepFrame(bytes);
}

// Both at once make GCC describe the frame with an expression.
[[gnu::noinline]] void OverAlignedWithAlloca(void (*callback)()) {
  alignas(256) char bytes[256] = {};
  void* const more = alloca(unknown_size);
  callback();
  KeepFrame(bytes);
  KeepFrame(more);
}

// For stacks on which backtrace would crash.
size_t frame_count;
void CountFrames() {
  uintptr_t addresses[64];
  frame_count = Unwind(addresses);
}

TEST_CASE("recursion unwinds alike, cold and warm") {
  for (int round = 0; round < 2; ++round) {
    Recurse(100);
    witness.CheckAgrees(103);
  }
}

TEST_CASE("the walk starts in the caller and fills no more than it is given") {
  uintptr_t addresses[3] = {};
  CHECK(Unwind({}) == 0);
  CHECK(Unwind({addresses, 2}) == 2);
  CHECK(addresses[1] + 1 == reinterpret_cast<uintptr_t>(__builtin_return_address(0)));
  CHECK(addresses[2] == 0);
}

TEST_CASE("frames of variable size and alignment are passed") {
  WithAlloca([] { OverAlignedWithAlloca([] { OverAligned([] { WithAlloca(Capture); }); }); });
  witness.CheckAgrees(8);
}

TEST_CASE("a callback from libc unwinds through it") {
  int values[] = {4, 3, 2, 1};
  qsort(values, std::size(values), sizeof(int), [](const void*, const void*) {
    Capture();
    return 0;
  });
  witness.CheckAgrees(6);
}

[[gnu::noinline]] void CaptureInLargeFrame() {
  char bytes[200'000] = {};
  Capture();
  KeepFrame(bytes);
}

TEST_CASE("a frame too large for a short offset is passed") {
  CaptureInLargeFrame();
  witness.CheckAgrees(5);
}

#if defined(__aarch64__)
TEST_CASE("a return address that is signed with either key is passed") {
  WithAlloca([] { CallSigned(Capture); });
  witness.CheckAgrees(6);
}

// A program cannot step itself here, so a timer picks the instructions.
TEST_CASE("a signal in a prologue, an epilogue or a function without a frame unwinds") {
  static std::array<std::pair<Witness, uintptr_t>, 400> samples;
  static std::atomic<size_t> taken;
  Capture();
  struct sigaction action = {};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int, siginfo_t*, void* context) {
    if (taken == samples.size()) return;
    samples[taken].second = InterruptedAt(context);
    samples[taken].first.Capture();
    ++taken;
    ualarm(200, 0);
  };
  REQUIRE(sigaction(SIGALRM, &action, nullptr) == 0);
  ualarm(200, 0);
  while (taken < samples.size()) WithAlloca([] { OverAligned([] { KeepFrame(); }); });
  signal(SIGALRM, SIG_IGN);
  for (const auto& [sample, pc] : samples) sample.CheckAgrees(5, pc);
}
#else
TEST_CASE("a signal at any instruction of a prologue, epilogue or PLT entry unwinds") {
  struct Step {
    Witness witness;
    uintptr_t pc;
  };
  static std::array<Step, 200> steps;
  static size_t step_count;
  Capture();
  struct sigaction action = {};
  struct sigaction previous = {};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int, siginfo_t*, void* context) {
    if (step_count == steps.size()) return;
    steps[step_count].pc = InterruptedAt(context);
    steps[step_count++].witness.Capture();
  };
  REQUIRE(sigaction(SIGTRAP, &action, &previous) == 0);
  CallSingleStepping([] { WithAlloca([] { OverAligned([] { getppid(); }); }); });
  sigaction(SIGTRAP, &previous, nullptr);

  CHECK(step_count > 20);
  for (size_t i = 0; i < step_count; ++i) {
    CAPTURE(i);
    steps[i].witness.CheckAgrees(6, steps[i].pc);
  }
}
#endif

TEST_CASE("a library loaded where another was gets its own rules") {
  std::vector<void*> functions;
  for (const std::string name : {"small_frame", "large_frame", "small_frame"}) {
    void* const library = dlopen((FIXTURES "/" + name + ".so").c_str(), RTLD_NOW);
    REQUIRE(library != nullptr);
    functions.push_back(dlsym(library, "CallBack"));
    reinterpret_cast<void (*)(void (*)())>(functions.back())(Capture);
    witness.CheckAgrees(5);
    dlclose(library);
    RescanModules();
  }
  if (functions[0] != functions[1]) WARN("the loader did not reuse the address");
}

TEST_CASE("the walk ends at code without call frame information") {
  CallWithoutCfi(CountFrames);
  CHECK(frame_count == 2);
}

TEST_CASE("the walk ends at generated code") {
#if defined(__aarch64__)
  constexpr uint32_t kCode[] = {0xa9bf7bfd, 0xd63f0000, 0xa8c17bfd,
                                0xd65f03c0};  // As CallWithoutCfi.
#else
  constexpr uint8_t kCode[] = {0x55, 0xff, 0xd7, 0x5d, 0xc3};  // push rbp; call rdi; pop rbp; ret
#endif
  void* const page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(page != MAP_FAILED);
  memcpy(page, kCode, sizeof kCode);
  REQUIRE(mprotect(page, 1, PROT_READ | PROT_EXEC) == 0);
  reinterpret_cast<void (*)(void (*)())>(page)(CountFrames);
  CHECK(frame_count == 2);
  munmap(page, 1);
}

TEST_CASE("the walk ends at a corrupt frame pointer") {
  const uintptr_t fp = GENERATE(as<uintptr_t>(), 0, 4096, 0x7ffffffff000, 0x7fffffffeffc,
                                0xdeadbeefdeadbeef, UINTPTR_MAX - 16, UINTPTR_MAX - 8);
  CallWithFramePointer(CountFrames, fp);
  CHECK(frame_count == 2);
}

TEST_CASE("garbage stacks and addresses never fault") {
  std::mt19937_64 random(1);
  const Module* const libc = FindModule(reinterpret_cast<uintptr_t>(dlsym(RTLD_NEXT, "qsort")));
  REQUIRE(libc != nullptr);
  const auto any_address = [&] { return libc->start + random() % (libc->end - libc->start); };

  const size_t size = getpagesize();
  auto* const mapping =
      static_cast<char*>(mmap(nullptr, 3 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  REQUIRE(mprotect(mapping + size, size, PROT_READ | PROT_WRITE) == 0);
  const auto any_slot = [&] {
    return reinterpret_cast<uintptr_t>(mapping) + random() % (3 * size);
  };
  const std::span words(reinterpret_cast<uintptr_t*>(mapping + size), size / sizeof(uintptr_t));

  size_t longest = 0;
  for (int round = 0; round < 5000; ++round) {
    for (uintptr_t& word : words) word = random() % 8 == 0 ? any_slot() : any_address();
    CallAsSignalFrame(CountFrames, any_slot(), any_address());
    REQUIRE(frame_count >= 3);
    longest = std::max(longest, frame_count);
  }
  CHECK(longest > 6);
  munmap(mapping, 3 * size);
}

}  // namespace
}  // namespace gputrace::interpose
