// void CallBack(void (*)()), built twice: the same layout of code, with frames of different sizes.
  .text
  .globl CallBack
  .type CallBack, %function
CallBack:
  .cfi_startproc
  str x30, [sp, #-(FRAME_SIZE + 8)]!
  .cfi_def_cfa_offset FRAME_SIZE + 8
  .cfi_offset x30, -(FRAME_SIZE + 8)
  blr x0
  ldr x30, [sp], #(FRAME_SIZE + 8)
  .cfi_restore x30
  .cfi_def_cfa_offset 0
  ret
  .cfi_endproc
  .size CallBack, . - CallBack

  .section .note.GNU-stack, "", %progbits
