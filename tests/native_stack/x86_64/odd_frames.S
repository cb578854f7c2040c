// Frames that no compiler would write. Each function calls its first argument.
  .text

  .globl CallWithoutCfi
CallWithoutCfi:
  push %rbp
  call *%rdi
  pop %rbp
  ret

// Claims that its frame is at the second argument.
  .globl CallWithFramePointer
CallWithFramePointer:
  .cfi_startproc
  push %rbp
  .cfi_def_cfa %rbp, 16
  .cfi_offset %rbp, -16
  mov %rsi, %rbp
  call *%rdi
  pop %rbp
  ret
  .cfi_endproc

// Passes for a signal trampoline, over a context in which every register is the second argument,
// except that the program counter is the third.
  .globl CallAsSignalFrame
CallAsSignalFrame:
  .cfi_startproc
  .cfi_signal_frame
  push %rdx
  push %rdx
  .rept 21
  push %rsi
  .endr
  call *%rdi
  add $23 * 8, %rsp
  ret
  .cfi_endproc

// Raises SIGTRAP after every instruction of the call.
  .globl CallSingleStepping
CallSingleStepping:
  .cfi_startproc
  pushf
  .cfi_adjust_cfa_offset 8
  pushf
  .cfi_adjust_cfa_offset 8
  orl $0x100, (%rsp)
  popf
  .cfi_adjust_cfa_offset -8
  call *%rdi
  popf
  .cfi_adjust_cfa_offset -8
  ret
  .cfi_endproc

  .section .note.GNU-stack, "", @progbits
