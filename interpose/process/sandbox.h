// A program may confine itself with a seccomp filter that kills for calls outside a list. Recording
// takes calls of its own, so it ends before such a filter is in force.
#pragma once

#include <linux/filter.h>

namespace gputrace::interpose {

// These come before the real call, and take its first three arguments.
void NoticePrctl(int option, unsigned long mode, const sock_fprog* filter);
void NoticeSeccomp(unsigned operation, unsigned flags, const sock_fprog* filter);

// Whether the library has ended for that reason. It then keeps out of the programs that this one
// runs, which inherit the filter.
bool Sandboxed();

}  // namespace gputrace::interpose
