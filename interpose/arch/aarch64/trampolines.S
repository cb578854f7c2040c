// Code that must control its own stack frame. trampolines.h gives the contracts.
#include <sys/syscall.h>

.macro FUNCTION name
  .text
  .globl \name
  .type \name, %function
  .p2align 4
\name:
  .cfi_startproc
.endm

.macro END name
  .cfi_endproc
  .size \name, . - \name
.endm

// Keeps the first two arguments, and a frame record whose return address is the frame's last word.
.macro SAVE
  stp x0, x1, [sp, #-32]!
  .cfi_def_cfa_offset 32
  stp x29, x30, [sp, #16]
  .cfi_offset x29, -16
  .cfi_offset x30, -8
  add x29, sp, #16
.endm

.macro RESTORE_AND_JUMP function
  mov x16, \function
  ldp x29, x30, [sp, #16]
  .cfi_restore x29
  .cfi_restore x30
  ldp x0, x1, [sp], #32
  .cfi_def_cfa_offset 0
  br x16
.endm

.hidden gputrace_clone
FUNCTION gputrace_clone
  and x1, x1, #-16
  stp x2, x3, [x1, #-16]!
  mov x8, #SYS_clone
  svc #0
  cbz x0, 1f
  ret
1:
  .cfi_undefined x30
  mov x29, #0
  ldp x16, x0, [sp], #16
  blr x16
  mov x0, #0
  mov x8, #SYS_exit
  svc #0
END gputrace_clone

// It leaves x29 alone, since the child would overwrite a copy on the stack.
FUNCTION vfork
  str x30, [sp, #-16]!
  .cfi_def_cfa_offset 16
  .cfi_offset x30, -16
  mov x0, x30
  bl gputrace_before_vfork
  blr x0
  mov x1, sp
  bl gputrace_after_vfork
  ldr x30, [sp], #16
  .cfi_restore x30
  .cfi_def_cfa_offset 0
  ret
END vfork

FUNCTION dlsym
  SAVE
  bl gputrace_route_dlsym
  RESTORE_AND_JUMP x0
END dlsym

.hidden gputrace_dlopen
FUNCTION gputrace_dlopen
  SAVE
  add x0, sp, #24
  bl gputrace_route_dlopen
  RESTORE_AND_JUMP x0
END gputrace_dlopen

.hidden gputrace_thread_entry
FUNCTION gputrace_thread_entry
  SAVE
  bl gputrace_thread_started
  str x1, [sp]
  RESTORE_AND_JUMP x0
END gputrace_thread_entry

// Unwinders know a signal's frame by these very instructions, where no unwind table covers them or
// the one before.
  .globl gputrace_signal_return
  .hidden gputrace_signal_return
  nop
gputrace_signal_return:
  mov x8, #SYS_rt_sigreturn
  svc #0

.section .note.GNU-stack, "", %progbits
