#include "tools/live/live_watch.h"

#include <sys/eventfd.h>

#include "tools/live/sentry.h"
#include "tools/system/proc.h"

namespace gputrace {
namespace {

// Many commands are over by then.
constexpr uint64_t kFirstVerdict = 500 * kMillisecond;
// It must never be what brings the OOM killer, and has had its say long before.
constexpr uint64_t kLeastRoom = 128 << 20;
constexpr uint64_t kLongestLastVerdict = 30 * kSecond;
constexpr int kPollMilliseconds = 100;

std::string OwnHost() { return std::string(format::HostOf(OwnHeader(format::Writer::kMonitor))); }

}  // namespace

LiveWatch::LiveWatch(LiveOptions options)
    : options_(std::move(options)),
      alarm_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      first_verdict_(MonotonicNow() + kFirstVerdict) {}

void LiveWatch::Step(Monitor& monitor) {
  if (!options_.wanted() || MonotonicNow() < first_verdict_) return;
  if (monitor.TakeAlarm()) eventfd_write(alarm_.fd(), 1);
  if (monitor.room() < kLeastRoom) {
    folder_.clear();
    return sentry_.Stop();
  }
  if (folder_ == monitor.folder() || monitor.room() < 2 * kLeastRoom) return;
  folder_ = monitor.folder();
  sentry_.Stop();
  sentry_.Start(monitor.control(), [&]() -> std::string {
    File("/proc/self/oom_score_adj", O_WRONLY).Write(0, "1000");
    Sentry(options_, folder_, OwnHost()).Watch(alarm_);
  });
}

void LiveWatch::Finish(Monitor& monitor) {
  sentry_.Stop();
  if (options_.metrics.empty()) return;
  sentry_.Start(monitor.control(), [&] {
    Sentry(options_, monitor.spooled() ? options_.run : monitor.folder(), OwnHost())
        .WriteLastMetrics();
    return std::string();
  });
  const uint64_t deadline = MonotonicNow() + kLongestLastVerdict;
  while (sentry_.running() && MonotonicNow() < deadline) sentry_.Poll(kPollMilliseconds);
  sentry_.Stop();
}

}  // namespace gputrace
