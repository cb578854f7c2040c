// Frames that no compiler would write. Each function calls its first argument.
  .text

  .globl CallWithoutCfi
CallWithoutCfi:
  stp x29, x30, [sp, #-16]!
  blr x0
  ldp x29, x30, [sp], #16
  ret

// Claims that its frame is at the second argument.
  .globl CallWithFramePointer
CallWithFramePointer:
  .cfi_startproc
  stp x29, x30, [sp, #-16]!
  .cfi_def_cfa x29, 16
  .cfi_offset x29, -16
  .cfi_offset x30, -8
  mov x29, x1
  blr x0
  ldp x29, x30, [sp], #16
  ret
  .cfi_endproc

// Passes for a signal trampoline, over a context in which the frame and stack pointers are the
// second argument, and the link register and the program counter are the third.
  .globl CallAsSignalFrame
CallAsSignalFrame:
  .cfi_startproc
  .cfi_signal_frame
  sub sp, sp, #576
  str x30, [sp]
  str x1, [sp, #544]
  str x2, [sp, #552]
  str x1, [sp, #560]
  str x2, [sp, #568]
  blr x0
  ldr x30, [sp]
  add sp, sp, #576
  ret
  .cfi_endproc

// Signs its return address with the second key.
  .globl CallSigned
CallSigned:
  .cfi_startproc
  .cfi_b_key_frame
  hint #27  // pacibsp
  .cfi_window_save
  stp x29, x30, [sp, #-16]!
  .cfi_def_cfa_offset 16
  .cfi_offset x29, -16
  .cfi_offset x30, -8
  blr x0
  ldp x29, x30, [sp], #16
  .cfi_restore x29
  .cfi_restore x30
  .cfi_def_cfa_offset 0
  hint #31  // autibsp
  .cfi_window_save
  ret
  .cfi_endproc

  .section .note.GNU-stack, "", %progbits
