#include "tools/attach/loader_stub.h"

#include <cstddef>

// Through the GOT, both labels would stand for the start of their section.
extern "C" [[gnu::visibility("hidden")]] const char kStubStart[] asm("gputrace_stub_start");
extern "C" [[gnu::visibility("hidden")]] const char kStubEnd[] asm("gputrace_stub_end");

// It sleeps with ppoll, since nanosleep would spoil the restart of the thread's own call.
asm(R"(
  .pushsection .rodata
  .p2align 2
  .globl gputrace_stub_start, gputrace_stub_end
gputrace_stub_start:
.Lstub:
  mov x22, x30
  adr x19, .Lstub + 65536
  mov x0, x19
  mov x1, #65536
  mov x2, #3              // PROT_READ | PROT_WRITE
  mov x8, #226            // mprotect
  svc #0
  cbnz x0, .Lreturn
  ldr x16, [x19, #8]      // __errno_location
  blr x16
  mov x20, x0
  ldr w21, [x20]
  adr x0, .Lbefore_fork
  mov x1, #0
  mov x2, #0
  mov x3, #0
  ldr x16, [x19, #16]     // __register_atfork
  blr x16
  mov x0, #0x1310000      // 20 ms. A fork that has begun runs no new handler. Let it finish.
  bl .Lsleep
  add x0, x19, #64
  ldr x1, [x19, #40]
  ldr x16, [x19, #24]     // dlopen
  blr x16
  str x0, [x19, #48]
  stlr xzr, [x19]
  cbnz x0, .Lrestore
  ldr x16, [x19, #32]     // dlerror
  cbz x16, .Lrestore
  blr x16
  str x0, [x19, #56]
.Lrestore:
  str w21, [x20]
.Lreturn:
  ret x22

.Lbefore_fork:            // It gives up, since this thread may hold what the load is waiting for.
  mov x11, x30
  adr x10, .Lstub + 65536
  mov x9, #5000
.Lwait:
  ldar x0, [x10]
  cbz x0, .Lopen
  mov x0, #0xf0000        // 1 ms
  bl .Lsleep
  subs x9, x9, #1
  b.ne .Lwait
  stlr xzr, [x10]
.Lopen:
  ret x11

.Lsleep:                  // For x0 nanoseconds.
  stp xzr, x0, [sp, #-16]!
  mov x0, #0
  mov x1, #0
  mov x2, sp
  mov x3, #0
  mov x8, #73             // ppoll
  svc #0
  add sp, sp, #16
  ret
gputrace_stub_end:
  .popsection
)");

namespace gputrace {

static_assert(kStubPage == 65536 && offsetof(StubData, dlopen) == 24 &&
              offsetof(StubData, handle) == 48 && sizeof(StubData) == 64);

std::string_view StubCode() { return {kStubStart, kStubEnd}; }

}  // namespace gputrace
