#include "tools/diagnose/growth/excuses.h"

#include <algorithm>
#include <array>

#include "tools/ledger/less.h"
#include "tools/ledger/live_holdings.h"
#include "tools/ledger/stages.h"

namespace gputrace {
namespace {

// Warming up takes a healthy process tens of mebibytes.
constexpr uint64_t kWarmUpBytes = 64 << 20;
// Most long jobs keep a little for each step, such as a list of their losses.
constexpr uint64_t kHarmlessBytes = 256 << 20;
constexpr double kHarmlessPerSecond = (1 << 20) / 60.0;
// A script builds one large thing within this, and a library fills its pools within that.
constexpr Time kOneExpression = 100 * kMillisecond;
constexpr Time kOneStartUp = 400 * kMillisecond;
constexpr uint64_t kLargestPool = 100;
// The judge takes growth over an eighth of a run for a leak, which it must then tell from those.
constexpr Time kStartUpsPerRun = 8;
// Blocks that are replaced by larger ones, as by torch.cat, are released this often for each held.
constexpr uint64_t kReleasesPerReplaced = 4;
// Joining or extending a block takes twice its size for a moment. A step that needs more than this
// for each byte kept has itself grown.
constexpr double kMostPeakPerKept = 2.25;
// Joined pieces take the room that they took apart, to within this share, in blocks no smaller.
constexpr uint64_t kJoinedWithinShare = 6;
// Building a model releases a few blocks for each that it keeps. Using one releases many more.
constexpr uint64_t kMostTurnoverPerWeight = 8;
// PyTorch keeps two events for each collective that its watchdog has yet to see, and reuses them.
constexpr uint64_t kMostPooledEvents = 1000;

bool IsReplaced(const Suspect& suspect) {
  return suspect.held.bytes != 0 && suspect.released > kReleasesPerReplaced * suspect.held.count;
}

bool HasFrame(const Blame& blame, const Suspect& suspect, bool (*wanted)(const Frame&)) {
  return std::ranges::any_of(blame.FramesOf(suspect.stack), wanted);
}

bool Serves(const Frame& frame) {
  return frame.function.ends_with("accept") || frame.function.ends_with("serve_forever");
}

// In a job that is over in a moment, start-up is a large share of the run.
bool IsBrief(const Blame& blame, const Suspect& suspect) {
  const Time span = suspect.growth.span();
  if (suspect.lost) return false;
  if (suspect.all_gained != 0) return span < kOneExpression;
  const bool handles = IsHandle(suspect.resource);
  if (suspect.held.count >= kLargestPool) {
    return span < kOneExpression && !handles && !blame.OriginOf(suspect.stack).direct;
  }
  return span < kOneStartUp;
}

// On a busy machine such a pool fills slowly.
bool IsEventPool(const Blame& blame, const Suspect& suspect) {
  return suspect.resource == resources::kEvent && suspect.held.count < kMostPooledEvents &&
         !blame.OriginOf(suspect.stack).direct;
}

// A tool that the job runs, such as a compiler, grows until it is done. The job's own program may
// have no lines either, but no Python starts it, and it lives as long as the job.
bool IsHelper(const Blame& blame, const Suspect& suspect) {
  const Process& process = blame.process(suspect.process);
  if (!process.parent || process.python_version != 0 || blame.OriginOf(suspect.stack).site.users())
    return false;
  for (auto id = process.parent; id; id = blame.process(*id).parent) {
    if (blame.process(*id).python_version != 0 && !blame.process(*id).successor && !process.rank)
      return true;
  }
  return process.work_end() - process.start < blame.ledger().end / 2;
}

// What one step hands to the next, such as its outputs, grows with the sequence length.
bool StepsGrew(const Blame& blame, const Suspect& suspect) {
  const Account* account = FindAccount(blame.process(suspect.process), suspect.resource);
  if (account == nullptr || !IsReplaced(suspect)) return false;
  const History::Chart& history = account->history.chart();
  const Growth& growth = suspect.growth;
  const Time part = growth.span() / 8;
  const auto peak = [&](Time from) {
    return history.total.At(history.Highest(from, from + part)).bytes;
  };
  return static_cast<double>(Less(peak(growth.to - part), peak(growth.from))) >
         kMostPeakPerKept * static_cast<double>(suspect.all_gained);
}

// Returning from main frees a leak too. These are what it does not end by itself.
bool WasWoundDown(const Blame& blame, const Suspect& suspect) {
  if (!suspect.growth.given_back) return false;
  const Origin& origin = blame.OriginOf(suspect.stack);
  const bool on_thread = blame.ledger().stacks.stacks[suspect.stack].thread_start != 0;
  switch (suspect.resource->sort) {
    case Resource::Sort::kHandle:
      return true;
    case Resource::Sort::kThread:
      // The user's own, or a server's. A pool's end when nothing refers to the pool, and at exit.
      return (origin.direct || on_thread || HasFrame(blame, suspect, Serves)) &&
             !HasFrame(blame, suspect, [](const Frame& frame) {
               return frame.file.ends_with("/concurrent/futures/thread.py");
             });
    case Resource::Sort::kOther:
      break;
  }
  // NCCL's go with a communicator that is destroyed, which takes a call too.
  if (origin.owner == kNcclOwner) return true;
  // A library's call that kept replacing its blocks by larger ones, and then let go of them.
  if (IsReplaced(suspect) && origin.deep_in_package) return true;
  // The connections of clients, which went with their threads or their peers.
  return suspect.resource == resources::kFd && (on_thread || HasFrame(blame, suspect, Serves));
}

bool WasJoined(const Blame& blame, const Suspect& suspect) {
  const Account* account = FindAccount(blame.process(suspect.process), suspect.resource);
  if (account == nullptr || suspect.held.bytes == 0 || IsReplaced(suspect)) return false;
  const uint64_t slack = suspect.held.bytes / kJoinedWithinShare;
  uint64_t joined = 0;
  for (const Tally& tally : account->tallies) {
    const bool late = tally.since > suspect.growth.to - suspect.growth.span() / 16;
    const bool whole = tally.peak.count != 0 && tally.peak.bytes / tally.peak.count >= slack;
    if (late && whole && tally.peak.bytes <= suspect.held.bytes + slack) joined += tally.peak.bytes;
  }
  return joined + slack >= suspect.held.bytes;
}

// A full cache goes on evicting as much as it takes in.
bool TurnsOver(const Blame& /*blame*/, const Suspect& suspect) {
  return suspect.growth.stopped && suspect.released >= suspect.held.count &&
         !suspect.growth.given_back;
}

bool WasGivenBack(const Blame& /*blame*/, const Suspect& suspect) { return suspect.growth.went_on; }

bool IsModel(const Blame& blame, const Suspect& suspect) {
  return blame.OriginOf(suspect.stack).whole_model &&
         suspect.growth.turnover / kMostTurnoverPerWeight <= suspect.held.count;
}

// On a large model or a busy machine, one pass takes long enough to look like growth.
bool IsOfOneStep(const Blame& blame, const Suspect& suspect) {
  const Training& training = blame.process(suspect.process).training;
  if (suspect.resource != resources::kTensor || training.steps_lost) return false;
  const Staging staging = Stages(blame.ledger().stacks).Of(suspect.stack);
  const Growth& growth = suspect.growth;
  return (staging.backward || staging.stage > Stage::kModel) &&
         Less(training.steps.High(growth.from, growth.to),
              training.steps.Low(growth.from, growth.to)) <= 1;
}

bool HasStopped(const Blame& /*blame*/, const Suspect& suspect) { return suspect.growth.stopped; }

struct Reason {
  Excuse excuse;
  bool (*applies)(const Blame&, const Suspect&);
  // Unwinding from an error releases things too, and then shows no intent.
  bool needs_good_end;
  bool noted = false;  // Otherwise such growth is not worth a note, however large.
};

// The first that applies is the reason.
constexpr auto kReasons = std::to_array<Reason>({
    {Excuse::kBrief, IsBrief, false},
    {Excuse::kOneStep, IsOfOneStep, false},
    {Excuse::kEventPool, IsEventPool, false},
    {Excuse::kHelper, IsHelper, false, true},
    {Excuse::kLargerSteps, StepsGrew, false},
    {Excuse::kWoundDown, WasWoundDown, true},
    {Excuse::kJoined, WasJoined, true},
    {Excuse::kTurnsOver, TurnsOver, false},
    {Excuse::kModel, IsModel, false},
    {Excuse::kGivenBack, WasGivenBack, false, true},
    {Excuse::kStopped, HasStopped, false, true},
});

}  // namespace

Excuse ExcuseFor(const Blame& blame, const Suspect& suspect) {
  const bool ended_badly = blame.process(suspect.process).ending.how == Ending::How::kExited &&
                           blame.process(suspect.process).ending.failed();
  for (const Reason& reason : kReasons) {
    if (!(reason.needs_good_end && ended_badly) && reason.applies(blame, suspect))
      return reason.excuse;
  }
  return Excuse::kNone;
}

std::optional<Severity> SeverityOf(const Blame& blame, const Suspect& suspect, Excuse excuse) {
  if (excuse == Excuse::kNone) return Severity::kWarning;
  const bool large = suspect.resource->in_bytes() && suspect.held.bytes >= kWarmUpBytes;
  const bool done = excuse == Excuse::kHelper && blame.EndedWell(suspect.process);
  const bool noted = std::ranges::find(kReasons, excuse, &Reason::excuse)->noted;
  return large && !done && noted ? std::optional(Severity::kNote) : std::nullopt;
}

bool IsHarmless(uint64_t bytes, const Growth& growth) {
  const double seconds = static_cast<double>(growth.span()) / kSecond;
  return bytes < kWarmUpBytes || (bytes < kHarmlessBytes &&
                                  static_cast<double>(growth.gain) < kHarmlessPerSecond * seconds);
}

bool IsTooBriefToTell(Time run) { return run < kStartUpsPerRun * kOneStartUp; }

}  // namespace gputrace
