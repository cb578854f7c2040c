// void CallBack(void (*)()), built twice: the same layout of code, with frames of different sizes.
  .text
  .globl CallBack
  .type CallBack, @function
CallBack:
  .cfi_startproc
  sub $FRAME_SIZE, %rsp
  .cfi_adjust_cfa_offset FRAME_SIZE
  call *%rdi
  add $FRAME_SIZE, %rsp
  .cfi_adjust_cfa_offset -FRAME_SIZE
  ret
  .cfi_endproc
  .size CallBack, . - CallBack

  .section .note.GNU-stack, "", @progbits
