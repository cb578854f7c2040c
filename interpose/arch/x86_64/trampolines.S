// Code that must control its own stack frame. trampolines.h gives the contracts.
#include <sys/syscall.h>

.macro FUNCTION name
  .text
  .globl \name
  .type \name, @function
  .p2align 4
\name:
  .cfi_startproc
  endbr64
.endm

.macro END name
  .cfi_endproc
  .size \name, . - \name
.endm

.macro SAVE register
  push \register
  .cfi_adjust_cfa_offset 8
.endm

.macro RESTORE register
  pop \register
  .cfi_adjust_cfa_offset -8
.endm

.hidden gputrace_clone
FUNCTION gputrace_clone
  and $-16, %rsi
  sub $16, %rsi
  mov %rdx, (%rsi)
  mov %rcx, 8(%rsi)
  mov $SYS_clone, %eax
  syscall
  test %rax, %rax
  jz 1f
  ret
1:
  .cfi_undefined %rip
  pop %rax
  pop %rdi
  call *%rax
  xor %edi, %edi
  mov $SYS_exit, %eax
  syscall
END gputrace_clone

FUNCTION vfork
  mov (%rsp), %rdi
  SAVE %rax
  call gputrace_before_vfork
  call *%rax
  mov %eax, %edi
  lea 8(%rsp), %rsi
  call gputrace_after_vfork
  RESTORE %rcx
  ret
END vfork

FUNCTION dlsym
  SAVE %rdi
  SAVE %rsi
  SAVE %rax
  call gputrace_route_dlsym
  RESTORE %rcx
  RESTORE %rsi
  RESTORE %rdi
  jmp *%rax
END dlsym

.hidden gputrace_dlopen
FUNCTION gputrace_dlopen
  SAVE %rdi
  SAVE %rsi
  SAVE %rax
  lea 24(%rsp), %rdi
  call gputrace_route_dlopen
  RESTORE %rcx
  RESTORE %rsi
  RESTORE %rdi
  jmp *%rax
END gputrace_dlopen

.hidden gputrace_thread_entry
FUNCTION gputrace_thread_entry
  SAVE %rax
  call gputrace_thread_started
  RESTORE %rcx
  mov %rdx, %rdi
  jmp *%rax
END gputrace_thread_entry

// Unwinders know a signal's frame by these very instructions, where no unwind table covers them or
// the byte before.
  .globl gputrace_signal_return
  .hidden gputrace_signal_return
  nop
gputrace_signal_return:
  mov $SYS_rt_sigreturn, %rax
  syscall

.section .note.GNU-stack, "", @progbits
