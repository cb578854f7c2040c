#include "interpose/startup/resuming.h"

#include "interpose/log/recording.h"
#include "interpose/run/trouble.h"
#include "interpose/startup/arming.h"
#include "interpose/startup/image.h"
#include "interpose/system/own_fds.h"

namespace gputrace::interpose {
namespace {

// Other threads wait, so that their calls are recorded, but not for a file server that has hung.
constexpr uint64_t kWaitForResumer = 5 * kSecond;

std::atomic<uint32_t> resumer;  // A thread's id.
std::atomic<uint64_t> resuming_since;
std::array<char, 64 << 10> resuming_stack;

// It runs with fds of its own.
void BeginAnew() {
  const bool alone = Lane::SeizeAll(thread_state.tid);
  Lane::MarkLogLost();
  bool resumed = false;
  if (alone && log_loss.load() == Loss::kTruncated) {
    Lane::DropSeizedLog();
    NoteResumed();
    resumed = BeginFile(DescribeImage(), Birth::kResumed) == 0;
  }
  if (!resumed) StayStopped();
  Lane::ReturnSeized();
}

}  // namespace

bool ResumeAfterLoss() {
  if (log_loss.load() == Loss::kNone && resumer.load() == 0) {
    return HasResumed() && !LogStopped();  // Another thread may just have.
  }
  // A thread that is in the log would be waiting for itself.
  const uint32_t tid = thread_state.tid;
  if (thread_state.switching || resumer.load() == tid || Lane::AnyHeldBy(tid)) return false;
  const SignalsBlocked blocked;
  for (uint32_t none = 0; !resumer.compare_exchange_strong(none, tid); none = 0) {
    if (resuming_since.load() != 0 && Now() > resuming_since.load() + kWaitForResumer) return false;
    timespec pause = {.tv_nsec = 100'000};
    Sys(SYS_ppoll, nullptr, 0, &pause, nullptr, 0);
  }
  resuming_since.store(Now());
  if (const Loss loss = log_loss.load(); loss != Loss::kNone) {
    if (loss == Loss::kNoRoom) {
      Complain({"recording stopped: cannot write ", Lane::LogPath()}, ENOSPC);
    } else {
      Complain({"what was recorded so far is lost: someone truncated ", Lane::LogPath()});
    }
    auto begin = BeginAnew;
    if (!WithOwnFds(begin, resuming_stack)) StayStopped();
  }
  resuming_since.store(0);
  resumer.store(0);
  return !LogStopped();
}

void ResetResumingAfterFork() {
  resuming_since.store(0);
  resumer.store(0);
}

}  // namespace gputrace::interpose
