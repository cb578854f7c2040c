#include "interpose/facts/failures.h"

#include <algorithm>
#include <csignal>

#include "interpose/run/monitor_link.h"
#include "interpose/stack/capture.h"
#include "interpose/stack/libraries.h"
#include "interpose/stack/python_frames.h"

namespace gputrace::interpose {
namespace {

// A rank's number, a logger's prefix or a frame of colours may come first.
constexpr size_t kLongestPreamble = 512;
// A job that logs every error that it handles waits this long in all, and then 0.2% of its time.
constexpr uint64_t kFreeForTracebacks = 300 * kMillisecond;
constexpr uint64_t kRestPerTraceback = 500;

std::atomic<uint64_t> tracebacks_paid_until;

}  // namespace

void NoticeTraceback(std::string_view text) {
  const std::string_view head(text.data(), std::min(text.size(), kLongestPreamble));
  if (!HasPython() || head.find("(most recent call last)") == std::string_view::npos) return;
  const Recording recording;
  const uint64_t start = Now();
  if (!recording || PythonFinalizing() ||
      tracebacks_paid_until.load() > start + kFreeForTracebacks * kRestPerTraceback) {
    return;
  }
  LetMonitorRead();
  AwaitSnapshot(format::SnapshotRequest::kTraceback);
  tracebacks_paid_until.store(std::max(tracebacks_paid_until.load(), start) +
                              (Now() - start) * kRestPerTraceback);
}

void RecordFatal(Call& call, int signal) {
  constexpr std::array kCrashes = {SIGABRT, SIGSEGV, SIGBUS, SIGILL, SIGFPE};
  if (std::ranges::count(kCrashes, signal) == 0) return;
  if (Recording recording; recording) {
    recording.Write(
        format::Fatal{recording.Id(call), StackOf(recording), static_cast<uint64_t>(signal)});
  }
}

}  // namespace gputrace::interpose
