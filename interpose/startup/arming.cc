#include "interpose/startup/arming.h"

#include <linux/futex.h>

#include <utility>

#include "interpose/loader/link_maps.h"
#include "interpose/loader/redirect.h"
#include "interpose/loader/symbols.h"
#include "interpose/log/recording.h"
#include "interpose/run/environment.h"
#include "interpose/run/monitor_link.h"
#include "interpose/run/run_folder.h"
#include "interpose/run/trouble.h"
#include "interpose/signals/bus_action.h"
#include "interpose/startup/image.h"
#include "interpose/startup/mailbox.h"
#include "interpose/system/own_fds.h"

namespace gputrace::interpose {
namespace {

using format::AttachWay;

// A hook that waits for the monitor's snapshot holds on to the log for half a second.
constexpr uint64_t kWaitForWritersToArm = 2 * kSecond;
// The old file can as well stay mapped until the next attach.
constexpr uint64_t kWaitForWritersToDisarm = 5 * kMillisecond;
// Other threads wait, so that the baseline is true, but not for a file server that has hung.
constexpr uint64_t kWaitForSwitch = 5 * kSecond;

constinit const std::atomic<uint32_t> kNoMailbox = format::kAsleep;
constinit const std::atomic<uint32_t> kAskAgain;

std::atomic<uint64_t> switch_began;

// These change only while switching, or with one thread.
format::Attach attach;
uint32_t followed_token;
bool log_open;
std::array<char, 64 << 10> stack;

// Not nanosleep, which would spoil the restart of a call that `gputrace attach` interrupted.
void Pause() {
  timespec pause = {.tv_nsec = 100'000};
  Sys(SYS_ppoll, nullptr, 0, &pause, nullptr, 0);
}

bool Rung() { return mailbox != nullptr && mailbox->bell.load() != format::kAsleep; }

void PostOrder(std::string_view text) {
  const size_t colon = text.find(':');
  if (mailbox == nullptr || colon == std::string_view::npos) return;
  const std::string_view folder(text.data() + colon + 1, text.size() - colon - 1);
  if (folder.size() >= mailbox->folder.size()) return;
  std::ranges::copy(folder, mailbox->folder.begin());
  mailbox->token.store(NumberIn(text));
}

bool CloseLog(uint64_t patience) {
  if (!log_open) return true;
  for (const uint64_t deadline = Now() + patience; log_users.load() > 0; Pause()) {
    if (Now() > deadline) return false;
  }
  Lane::SealIdle();
  Lane::AbandonLog(0);
  log_open = false;
  return true;
}

void Disarm() {
  // A command that ends in good order says so itself, and at the right time. Zero is what
  // is left of a lease whose page was truncated.
  if (const uint32_t word = ReadLease(); word == 0 || (word & FUTEX_OWNER_DIED) != 0) {
    if (Recording recording; recording) recording.Write(format::Disarm{});
  }
  const bool closed = CloseLog(kWaitForWritersToDisarm);
  if (LeaveControl() && closed) StopGuardingBus();
}

// Returns 0 or -errno. It runs with fds of its own, since the program's other threads go on.
long Obey(uint32_t token) {
  const std::string_view folder(mailbox->folder.data(),
                                strnlen(mailbox->folder.data(), mailbox->folder.size()));
  attach_order.Clear() << token << ":" << folder;
  UseRunFolder(folder);
  const format::FileHeader header = DescribeImage();
  GuardBus();
  const MappedAccess access;
  const std::atomic<uint32_t>* word = JoinAttach(header);
  if (word == nullptr) return -EACCES;
  if (token == 0 || word->load() != token) return -ESTALE;
  lease.store(word);
  lease_token.store(token);
  if (LoadedLate()) RedirectAgain();
  attach.way = LoadedLate() ? AttachWay::kInjected : AttachWay::kArmed;
  if (token == std::exchange(followed_token, 0)) attach.way = AttachWay::kFollowed;
  return BeginFile(header, attach.way == AttachWay::kFollowed ? Birth::kFollowed : Birth::kMidLife);
}

bool Arm() {
  mailbox->bell.store(format::kAsleep);  // First, so that a later order rings again.
  const uint32_t token = mailbox->token.load();
  long result = -EBUSY;
  if (CloseLog(kWaitForWritersToArm)) {
    result = -EAGAIN;
    thread_state.tid = Sys(SYS_gettid);  // The momentary thread shares this one's variables.
    auto obey = [&] { result = Obey(token); };
    WithOwnFds(obey, stack);
    log_open = result == 0;
  }
  if (result != 0 && LeaveControl() && !log_open) StopGuardingBus();
  mailbox->error.store(-result);
  mailbox->answered.store(token);
  return result == 0;
}

void Switch(AttachState from) {
  traced_flag.store(&kAskAgain);
  thread_state.switching = true;
  bool armed = from == AttachState::kArmed;
  if (armed && !LeaseHolds()) {
    Disarm();
    armed = false;
  }
  armed = armed || (Rung() && Arm());
  thread_state.switching = false;
  if (!armed) return FallAsleep();
  MarkTraced();
  attach_state.store(AttachState::kArmed);
}

}  // namespace

bool StartDormant() {
  const std::string_view start = Setting(format::kStartVariable);
  attachable = LoadedLate() || start == format::kDormant;
  if (!attachable) {
    if (!start.empty()) Complain({"recording from the start: GPUTRACE_START can only be dormant"});
    return false;
  }
  mailbox = OpenMailbox(nullptr);
  FallAsleep();
  if (LoadedLate()) {
    attach.driver_missed = FindAnywhere("cuInit") != nullptr;
    auto redirect = [] { RedirectLoaded(); };
    const SignalsBlocked blocked;
    if (!WithOwnFds(redirect, stack)) redirect();
  } else if (mailbox == nullptr) {
    Complain({"this process cannot be armed: it got no System V segment (see kernel.shmmni)"});
  } else if (const std::string_view given = Setting(format::kAttachVariable); !given.empty()) {
    PostOrder(given);
    followed_token = mailbox->token.load();
    mailbox->bell.store(format::kRung);
  }
  return true;
}

bool ResumeAfterFork() {
  ResetRedirectAfterFork();
  log_users.store(static_cast<int>(thread_state.log_uses));
  mailbox = OpenMailbox(mailbox);
  log_open = attach_state.load() == AttachState::kArmed && LeaseHolds();
  if (log_open) {
    PostOrder(attach_order.view());  // It tells a second `gputrace attach` of the first.
  } else {
    if (LeaveControl()) StopGuardingBus();
    FallAsleep();
  }
  return log_open;
}

void FallAsleep() {
  traced_flag.store(mailbox != nullptr ? &mailbox->bell : &kNoMailbox);
  attach_state.store(AttachState::kDormant);
}

Role FindAttachedRole() {
  if (thread_state.switching) return Role::kTraced;
  for (;;) {
    AttachState from = attach_state.load();
    if (from == AttachState::kArmed && LeaseHolds()) {
      RedirectAfterOwnLoad();
      return Role::kTraced;
    }
    // A thread that is in the log would be waiting for itself.
    if ((from == AttachState::kDormant && !Rung()) || thread_state.log_uses != 0)
      return Role::kUntraced;
    if (from == AttachState::kSwitching) {
      Pause();
      if (Now() > switch_began.load() + kWaitForSwitch) return Role::kUntraced;
      continue;
    }
    const ErrnoKept errno_kept;
    const SignalsBlocked blocked;
    switch_began.store(Now());
    if (attach_state.compare_exchange_strong(from, AttachState::kSwitching)) Switch(from);
  }
}

bool Armed() { return attach_state.load() == AttachState::kArmed && LeaseHolds(); }

void NoteResumed() { attach.way = AttachWay::kResumed; }
bool HasResumed() { return attach.way == AttachWay::kResumed; }

void RecordAttach(Recording& recording) { recording.Write(attach); }

}  // namespace gputrace::interpose
