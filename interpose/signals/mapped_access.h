// Every load or store in a mapped file is made under a MappedAccess.
//
// A fault kills at once if its thread has SIGBUS blocked, whatever handler there is. An access
// therefore opens SIGBUS for as long as it lives, at two system calls, unless it is known to be
// open:
//
// - The last access found it so, and marked the context: see context_mark.h.
// - No hook has seen the mask change since.
// - That was within a millisecond, or a scheduler tick for an access that reads no fine clock.
//   This bounds what a change past the hooks can do.
#pragma once

#include <csignal>
#include <cstdint>

#include "interpose/arch/context_mark.h"
#include "interpose/system/clock.h"

namespace gputrace::interpose {

extern constinit thread_local uint64_t signals_known_until;

// Make a new one after SignalsBlocked, and hold none across a wait: it may block the other signals.
class MappedAccess {
 public:
  [[gnu::always_inline]] explicit MappedAccess(uint64_t now = CoarseNow()) {
    if (now >= signals_known_until || !ContextIsMarked()) [[unlikely]] {
      Open(now);
    }
  }
  [[gnu::always_inline]] ~MappedAccess() {
    if (opened_) [[unlikely]] {
      Close();
    }
  }
  MappedAccess(const MappedAccess&) = delete;
  MappedAccess& operator=(const MappedAccess&) = delete;

 private:
  [[gnu::cold]] void Open(uint64_t now);
  [[gnu::cold]] void Close() const;

  bool opened_ = false;
  uint64_t given_mask_ = 0;
};

// For a call that may block SIGBUS, with no access between the two.
inline void ForgetSignalState() {
  signals_known_until = 0;
  MarkContext(false);
}

// For the handler. A SIGBUS that someone sent, and that only an access let in, is sent again after
// that access. Returns whether this is one.
bool PutOffIfInAccess(const siginfo_t& info, const ucontext_t& interrupted);

}  // namespace gputrace::interpose
