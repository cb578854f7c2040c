#include "tools/attach/lease.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "trace_format/control.h"

namespace gputrace {

Lease::Lease(std::atomic<uint32_t>& word) : word_(word) {
  // The list itself stays out of the page, which the traced processes can write.
  entry_.next = &head_.list;
  head_.list.next = &entry_;
  head_.futex_offset = reinterpret_cast<intptr_t>(&word) - reinterpret_cast<intptr_t>(&entry_);
  syscall(SYS_set_robust_list, &head_, sizeof head_);
  word_.store(token());
}

Lease::~Lease() {
  word_.store(format::kLeaseEnded);
  syscall(SYS_set_robust_list, nullptr, sizeof head_);
}

uint32_t Lease::token() { return getpid(); }

}  // namespace gputrace
