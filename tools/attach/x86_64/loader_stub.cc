#include "tools/attach/loader_stub.h"

#include <cstddef>

extern "C" const char kStubStart[] asm("gputrace_stub_start");
extern "C" const char kStubEnd[] asm("gputrace_stub_end");

// It sleeps with ppoll, since nanosleep would spoil the restart of the thread's own call.
asm(R"(
  .pushsection .rodata
gputrace_stub_start:
.Lstub:
  sub $8, %rsp
  lea .Lstub + 4096(%rip), %rbx
  mov %rbx, %rdi
  mov $4096, %esi
  mov $3, %edx            # PROT_READ | PROT_WRITE
  mov $10, %eax           # mprotect
  syscall
  test %rax, %rax
  jnz .Lreturn
  call *8(%rbx)           # __errno_location
  mov %rax, %rbp
  mov (%rbp), %r12d
  lea .Lbefore_fork(%rip), %rdi
  xor %esi, %esi
  xor %edx, %edx
  xor %ecx, %ecx
  call *16(%rbx)          # __register_atfork
  mov $20000000, %edi     # A fork that has begun runs no new handler. Let it finish.
  call .Lsleep
  lea 64(%rbx), %rdi
  mov 40(%rbx), %rsi
  call *24(%rbx)          # dlopen
  mov %rax, 48(%rbx)
  movq $0, (%rbx)
  test %rax, %rax
  jnz .Lrestore
  cmpq $0, 32(%rbx)
  je .Lrestore
  call *32(%rbx)          # dlerror
  mov %rax, 56(%rbx)
.Lrestore:
  mov %r12d, (%rbp)
.Lreturn:
  add $8, %rsp
  ret

.Lbefore_fork:            # It gives up, since this thread may hold what the load is waiting for.
  endbr64
  mov $5000, %r9d
.Lwait:
  cmpq $0, .Lstub + 4096(%rip)
  je .Lopen
  mov $1000000, %edi
  call .Lsleep
  dec %r9d
  jnz .Lwait
  movq $0, .Lstub + 4096(%rip)
.Lopen:
  ret

.Lsleep:                  # For %rdi nanoseconds.
  push %rdi
  push $0
  xor %edi, %edi
  xor %esi, %esi
  mov %rsp, %rdx
  xor %r10d, %r10d
  mov $271, %eax          # ppoll
  syscall
  add $16, %rsp
  ret
gputrace_stub_end:
  .popsection
)");

namespace gputrace {

static_assert(kStubPage == 4096 && offsetof(StubData, dlopen) == 24 &&
              offsetof(StubData, handle) == 48 && sizeof(StubData) == 64);

std::string_view StubCode() { return {kStubStart, kStubEnd}; }

}  // namespace gputrace
