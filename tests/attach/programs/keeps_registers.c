// Spins until SIGUSR1, with known values in its registers, its flags and its red zone, and checks
// them all the while.
#include <signal.h>
#include <sys/auxv.h>

#include "tests/attach/programs/steered.h"

volatile int done;
// `wide` is for the vector registers that only some processors have: AVX's or SVE's.
int Spin(int wide);

#if defined(__aarch64__)
static int HasWideVectors(void) { return (getauxval(AT_HWCAP) & HWCAP_SVE) != 0; }

__asm__(
    ".arch_extension sve\n"
    "Spin:\n"
    "  .cfi_startproc\n"
    "  ldr x1, =0x0123456789abcdef\n"
    "  .irp r, 2, 3, 6, 7, 8, 9, 16, 17, 18\n  mov x\\r, x1\n  .endr\n"
    "  .irp n, 0, 1, 7, 16, 31\n  dup v\\n\\().2d, x1\n  .endr\n"
    "  cbz w0, 1f\n"
    "  ptrue p2.d\n"
    "  .irp n, 0, 1, 7, 16, 31\n  dup z\\n\\().d, x1\n  .endr\n"
    "1:\n"
    "  .irp r, 2, 3, 6, 7, 8, 9, 16, 17, 18\n  cmp x\\r, x1\n  b.ne 3f\n  .endr\n"
    "  .irp n, 0, 1, 7, 16, 31\n  mov x4, v\\n\\().d[1]\n  cmp x4, x1\n  b.ne 3f\n  .endr\n"
    "  cbz w0, 2f\n"
    "  .irp n, 0, 1, 7, 16, 31\n  lastb x4, p2, z\\n\\().d\n  cmp x4, x1\n  b.ne 3f\n  .endr\n"
    "  cntp x4, p2, p2.d\n  cntd x5\n  cmp x4, x5\n  b.ne 3f\n"
    "2:\n"
    "  adrp x4, done\n  ldr w4, [x4, :lo12:done]\n  cbz w4, 1b\n"
    "  mov w0, #1\n  ret\n"
    "3:\n"
    "  mov w0, #0\n  ret\n"
    "  .cfi_endproc\n");
#else
static int HasWideVectors(void) { return __builtin_cpu_supports("avx"); }

__asm__(
    "Spin:\n"
    "  .cfi_startproc\n"
    "  mov $0x0123456789abcdef, %rax\n"
    "  .irp r, rcx, rdx, rsi, r8, r9, r10, r11\n  mov %rax, %\\r\n  .endr\n"
    "  .irp n, 8, 64, 128\n  mov %rax, -\\n(%rsp)\n  .endr\n"
    "  .irp n, 0, 1, 2, 7, 15\n  movq %rax, %xmm\\n\n  .endr\n"
    "  test %edi, %edi\n  jz 1f\n"
    "  .irp n, 0, 1, 2, 7, 15\n  vinsertf128 $1, %xmm\\n, %ymm\\n, %ymm\\n\n  .endr\n"
    "1:\n"
    "  .irp r, rcx, rdx, rsi, r8, r9, r10, r11\n  cmp %rax, %\\r\n  jne 3f\n  .endr\n"
    "  .irp n, 8, 64, 128\n  cmp %rax, -\\n(%rsp)\n  jne 3f\n  .endr\n"
    "  .irp n, 0, 1, 2, 7, 15\n  movq %xmm\\n, %rcx\n  cmp %rax, %rcx\n  jne 3f\n  .endr\n"
    "  test %edi, %edi\n  jz 2f\n"
    "  .irp n, 0, 1, 2, 7, 15\n  vextractf128 $1, %ymm\\n, %xmm3\n  vmovq %xmm3, %rcx\n"
    "  cmp %rax, %rcx\n  jne 3f\n  .endr\n"
    "2:\n"
    "  cmpl $0, done(%rip)\n  je 1b\n"
    "  mov $1, %eax\n  ret\n"
    "3:\n"
    "  xor %eax, %eax\n  ret\n"
    "  .cfi_endproc\n");
#endif

static void End(int signal) { done = signal; }

int main(void) {
  signal(SIGUSR1, End);
  const int wide = HasWideVectors();
  errno = EDOM;
  Ready();
  CHECK(Spin(wide));
  CHECK(errno == EDOM);
  Plant("/dev/zero");
  return 0;
}
