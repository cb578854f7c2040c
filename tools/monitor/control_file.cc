#include "tools/monitor/control_file.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

namespace gputrace {
namespace {

constexpr size_t kControlSize = sizeof(format::ControlPage);

// Of the latest run. Earlier runs' pages are no longer used.
std::atomic<void*> control_page;
std::atomic<int> control_fd = -1;

// The kernel adds 0 to the first word, and fails where a store would fault.
bool TakesStores(void* page) {
  return syscall(SYS_futex, page, FUTEX_WAKE_OP_PRIVATE, 0, 0, page,
                 FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)) >= 0;
}

// A job inherits an ignored SIGBUS, so only the default is replaced.
void CatchControlFaults() {
  struct sigaction action = {};
  sigaction(SIGBUS, nullptr, &action);
  if (action.sa_handler != SIG_DFL) return;
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int signal, siginfo_t* info, void* /*context*/) {
    if (MendControlPage(*info)) return;
    std::signal(signal, SIG_DFL);
    raise(signal);
  };
  sigaction(SIGBUS, &action, nullptr);
}

}  // namespace

format::ControlPage* MapControlPage(const File& file) {
  errno = posix_fallocate(file.fd(), 0, kControlSize);
  if (errno != 0) return nullptr;
  void* page = mmap(nullptr, kControlSize, PROT_READ | PROT_WRITE, MAP_SHARED, file.fd(), 0);
  if (page == MAP_FAILED) return nullptr;
  control_page.store(page);
  if (const int old = control_fd.exchange(fcntl(file.fd(), F_DUPFD_CLOEXEC, 0)); old >= 0)
    close(old);
  CatchControlFaults();
  return static_cast<format::ControlPage*>(page);
}

// With its length back the page stays shared. Failing that, the job and its monitor go on apart.
bool MendControlPage(const siginfo_t& info) {
  void* page = control_page.load();
  const auto offset = reinterpret_cast<uintptr_t>(info.si_addr) - reinterpret_cast<uintptr_t>(page);
  if (info.si_signo != SIGBUS || info.si_code <= 0 || page == nullptr || offset >= kControlSize)
    return false;
  const int saved = errno;
  const bool mended = (ftruncate(control_fd.load(), kControlSize) == 0 && TakesStores(page)) ||
                      mmap(page, kControlSize, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
  errno = saved;
  return mended;
}

}  // namespace gputrace
