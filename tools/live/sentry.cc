#include "tools/live/sentry.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <sstream>

#include "tools/diagnose/urgency.h"
#include "tools/ledger/less.h"
#include "tools/live/metrics_file.h"
#include "tools/render/metrics.h"
#include "tools/system/proc.h"
#include "tools/views/subjects.h"

namespace gputrace {
namespace {

// All its work takes two thirds of a percent of a core.
constexpr uint64_t kRestPerWork = 150;
constexpr uint64_t kLeastRest = 500 * kMillisecond;
// A job that is about to run out is worth more, and is so only for a while.
constexpr uint64_t kUrgentRestPerWork = 5;
constexpr uint64_t kFreeWork = 5 * kSecond;
constexpr int kBetweenReapsMilliseconds = 500;

}  // namespace

void Sentry::Watch(const File& alarm) {
  const uint64_t start = MonotonicNow();
  for (;;) {
    const uint64_t before = CpuTime();
    const std::optional<Time> until_urgent = Judge();
    const uint64_t cost = CpuTime() - before;
    const uint64_t now = MonotonicNow();
    // The next verdict is paid for in advance.
    const uint64_t usual = std::max(start + (CpuTime() + cost) * kRestPerWork, now + kLeastRest);
    const uint64_t soonest = std::max(start + Less(CpuTime(), kFreeWork) * kRestPerWork,
                                      now + std::max(cost * kUrgentRestPerWork, kLeastRest));
    uint64_t next = usual;
    if (until_urgent) next = std::min(next, std::max(soonest, now + *until_urgent));
    while (MonotonicNow() < next) {
      pollfd news = {.fd = alarm.fd(), .events = POLLIN};
      const auto rest = static_cast<int>(std::min<uint64_t>(
          Less(next, MonotonicNow()) / kMillisecond + 1, kBetweenReapsMilliseconds));
      if (eventfd_t count = 0; poll(&news, 1, rest) > 0 && eventfd_read(alarm.fd(), &count) == 0)
        next = std::min(next, soonest);
      command_.Reap();
    }
  }
}

Report Sentry::ReportOf(const Ledger& ledger, StackNames& names) const {
  return BuildReport(ledger, names, Subject::kEverything, false, options_.suppressions);
}

// Symbols cost far more than a verdict, and are read only for one that is told.
Sentry::Key Sentry::KeyOf(const Finding& finding) {
  const Site site = !finding.waits.empty()     ? finding.waits[0].site
                    : !finding.holders.empty() ? finding.holders[0].site
                                               : Site();
  return {finding.cause->kind, site.file.ends_with(".py") ? SiteKey(site) : "",
          finding.holders.empty() ? "" : finding.holders[0].resource->name};
}

std::optional<Time> Sentry::Judge() {
  const auto trace = OpenTrace({folder_}, host_);
  if (!trace.ok()) return std::nullopt;
  const Ledger ledger = follower_.Next(*trace, false);
  if (ledger.processes.empty()) return std::nullopt;
  StackNames names(ledger.stacks);
  names.DoWithoutSymbols();
  const Report report = ReportOf(ledger, names);
  WriteMetrics(ledger, names, report);
  if (report.end.state != JobEnd::State::kUnfinished) return std::nullopt;
  std::optional<Time> soonest;
  std::set<Key> urgent;
  for (const Finding& finding : report.findings) {
    const auto wait = TimeUntilUrgent(finding, ledger.end);
    if (!wait || told_.contains(KeyOf(finding))) continue;
    if (*wait == 0) urgent.insert(KeyOf(finding));
    if (*wait != 0) soonest = std::min(soonest.value_or(*wait), *wait);
  }
  if (!urgent.empty() && (options_.print || !options_.command.empty())) Announce(ledger);
  told_.merge(urgent);
  return soonest;
}

void Sentry::Announce(const Ledger& ledger) {
  StackNames names(ledger.stacks);
  const Report report = ReportOf(ledger, names);
  std::ostringstream text;
  for (const Finding& finding : report.findings) {
    if (TimeUntilUrgent(finding, ledger.end) != 0 || !told_.insert(KeyOf(finding)).second) continue;
    RenderAlert(report, finding, names, options_.style, text);
    if (options_.command.empty()) continue;
    std::ostringstream json;
    RenderJson(report, finding, names, json);
    command_.Start(json.str());
  }
  // At once, so that the job's own lines do not cut it up.
  if (const std::string all = text.str(); options_.print)
    std::ignore = write(STDERR_FILENO, all.data(), all.size());
}

void Sentry::WriteMetrics(const Ledger& ledger, StackNames& names, const Report& report) {
  if (options_.metrics.empty()) return;
  const absl::Status status =
      ReplaceMetrics(options_.metrics,
                     RenderMetrics(Blame(ledger, names), report.findings, NameOfRun(options_.run)));
  if (!status.ok() && !std::exchange(metrics_failed_, true)) SayLive(std::string(status.message()));
}

void Sentry::WriteLastMetrics() {
  const auto trace = OpenTrace({folder_}, host_);
  if (!trace.ok()) return;
  const Ledger ledger = Replay(*trace, {.is_running = IsRunning});
  StackNames names(ledger.stacks);
  WriteMetrics(ledger, names, ReportOf(ledger, names));
}

}  // namespace gputrace
