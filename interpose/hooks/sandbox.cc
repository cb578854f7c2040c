// prctl, for the seccomp filters that it installs and the ptracer that it names.
#include "interpose/process/sandbox.h"

#include <sys/prctl.h>

#include <array>
#include <cstdarg>

#include "interpose/hooks/hook.h"
#include "interpose/run/monitor_link.h"

namespace gputrace::interpose {

HOOK_EVEN_DORMANT(int, prctl, (int option, ...)) {
  va_list rest;
  va_start(rest, option);
  std::array<unsigned long, 4> a = {};
  for (unsigned long& word : a) word = va_arg(rest, unsigned long);
  va_end(rest);
  if (option == PR_SET_PTRACER) NoticeOwnPtracer();
  NoticePrctl(option, a[0], reinterpret_cast<const sock_fprog*>(a[1]));
  return real_prctl(option, a[0], a[1], a[2], a[3]);
}

}  // namespace gputrace::interpose
