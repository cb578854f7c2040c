// One bit that belongs to what is running now, and says that it has SIGBUS open. It tells for free
// what would otherwise take a system call. A signal handler that blocks SIGBUS does not find it
// set.
//
//   ContextIsMarked, MarkContext
//   kHandlersInheritMark   If so, ExpectBlockingHandler must be called before there is such a one.
#pragma once

#if defined(__x86_64__)
#include "interpose/arch/x86_64/context_mark.h"
#elif defined(__aarch64__)
#include "interpose/arch/aarch64/context_mark.h"
#endif
