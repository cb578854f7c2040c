// What the unwinder knows about the processor and its calling convention. Each registers.h defines:
//
//   kDwarf...          Numbers of registers in call frame information.
//   kSignal...Offset   Where the kernel saves the interrupted registers, from the stack pointer of
//                      the code that a handler returns to.
//   kSignalReturn      That code, if it has no call frame information to be known by.
//   CurrentRegisters   Those of the function that it is inlined into, as if it were interrupted.
//   Unsigned           A return address without its signature.
//   ThreadPointer      The calling thread's control block, or its end.
//   IsUnderWay         Whether a call of the calling thread has yet to return, given its return
//                      address and the word below its caller's stack pointer.
#pragma once

#include <cstdint>

#include "interpose/arch/cpu.h"

namespace gputrace::interpose {

// The only registers that a walk follows. Compilers base a frame on no other across a call.
struct Registers {
  uintptr_t pc = 0;
  uintptr_t sp = 0;
  uintptr_t fp = 0;
  uintptr_t link = 0;  // Where a call leaves the return address, if not on the stack. 0 if unknown.
};

}  // namespace gputrace::interpose

#if defined(__x86_64__)
#include "interpose/arch/x86_64/registers.h"
#elif defined(__aarch64__)
#include "interpose/arch/aarch64/registers.h"
#endif
