// What renderers see. Names here that reach JSON are the public interface: docs/commands.md.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tools/diagnose/cause.h"
#include "tools/diagnose/facts.h"
#include "tools/diagnose/gpu/step_report.h"
#include "tools/diagnose/hang/waiter.h"
#include "tools/diagnose/host/host_report.h"
#include "tools/diagnose/phase.h"
#include "tools/ledger/ledger.h"
#include "tools/ledger/stack_source.h"
#include "tools/ledger/suppression_rule.h"

namespace gputrace {

enum class Severity { kNote, kWarning, kError };

constexpr const char* NameOf(Severity severity) {
  return severity == Severity::kError     ? "error"
         : severity == Severity::kWarning ? "warning"
                                          : "note";
}

struct KeptBy;

struct Holder {
  ResourceId resource;
  ProcessId process = 0;
  std::string owner;
  std::string what;  // Singular.
  Amount amount;
  bool inherited = false;
  bool before_attach = false;
  bool untraced = false;
  bool name_only = false;
  std::string example;
  std::map<uint64_t, uint64_t> sizes;
  Site site;
  StackId stack = 0;
  std::optional<ProcessId> creator;
  Site creator_site;
  std::optional<NativeCall> native;  // Of heap blocks.
  std::shared_ptr<KeptBy> kept_by;   // Null if it is not known.
  std::optional<TensorRole> role;    // Of tensors on a card.

  // For diagnoses.
  uint64_t released = 0;
  std::vector<Arrival> arrivals;
};

// What a call returned, in the numbering of whoever it asked.
struct CallStatus {
  bool operator==(const CallStatus&) const = default;

  Resource::Provider of = Resource::Provider::kOther;
  int code = 0;
};

// What the job did after a failure.
enum class Sequel {
  kNone,
  kRecovered,
  kSeemedToRecover,  // The job then failed, and nothing else says why.
  kEndedWell,
  kWentOn,
  kProcessWentOn,
};

struct FailedCall {
  std::string call;
  std::string error;
  ProcessId process = 0;
  Time time = 0;
  uint64_t size = 0;
  std::string name;
  Site site;
  StackId stack = 0;

  // For diagnoses.
  CallStatus status;
  std::optional<CallStatus> beneath;  // Of the call that made this one fail.
  Sequel sequel = Sequel::kNone;
};

// A sentence, and perhaps the line of code that it leads up to.
struct Evidence {
  std::string text;
  std::optional<Site> site;
};

struct CardRow {
  enum class Part { kNone, kLive, kIdle, kAllocated };

  std::string owner;
  Part part = Part::kNone;  // Of the process's own memory.
  uint64_t bytes = 0;
  bool inferred = false;
  std::string note;
};

// The rows sum to the capacity.
struct CardTable {
  std::string uuid;
  std::string name;
  std::string host;
  uint64_t device = 0;  // As `process` numbers it.
  ProcessId process = 0;
  Time time = 0;
  bool at_failure = false;
  bool measured = false;  // Otherwise what is free cannot be told from what is not traced.
  uint64_t capacity = 0;
  uint64_t largest_free_block = 0;
  uint64_t releasable = 0;
  uint64_t managed = 0;
  uint64_t headroom = 0;  // Free, or idle in the process's cache.
  std::vector<CardRow> rows;
  TensorSplit tensors;  // The row of live tensors, in parts.
  std::vector<Holder> holders;
};

struct Forecast {
  // From when `level` was seen. Nothing if no limit is known, or it is more than a century away.
  std::optional<Time> TimeLeft() const {
    constexpr double kCentury = 3.2e9;
    if (limit == 0 || per_second <= 0) return std::nullopt;
    const double seconds = static_cast<double>(limit - std::min(limit, level)) / per_second;
    return seconds < kCentury ? std::optional(static_cast<Time>(seconds * kSecond)) : std::nullopt;
  }

  ResourceId resource;
  bool in_bytes = false;  // Otherwise the figures are counts.
  double per_second = 0;
  uint64_t level = 0;       // Of all that counts against the limit, whoever holds it.
  uint64_t limit = 0;       // 0 if there is none, or it is not known.
  std::string limit_name;   // "the fd limit"
  Time measured_over = 0;   // How much of the run the rate comes from; 0 if that is not known.
  Time measured_until = 0;  // Of host memory: when that stretch ended.
};

struct NcclTable;
struct Parting;

// What makes two findings of one kind the same trouble, as when each rank meets it. Each diagnosis
// fills in the parts that matter to it.
struct Identity {
  bool operator==(const Identity&) const = default;

  const Cause* cause = nullptr;  // Null if refusals for any cause are the same trouble.
  std::string site;              // A SiteKey.
  std::string host;
  ResourceId resource;
  uint64_t number = 0;  // Of a device, a card, a limit or a status.
};

// How a finding speaks of one of its effects.
enum class Mention {
  kNone,
  kHeapToo,
  kLeftBehind,
  // These come after it has said how often it happened.
  kSummary,
  kStacks,
  kPinsGaps,
  kLedTo,
  kInFull,
  kItsCure,
  kNcclSaysOnly,
  kThen,
  kLeftWaiting,
  kWhereTheyStand,
};

// Why something ran out: it piled up, or the work needs that much.
enum class Pattern { kLeak, kWorkingSet };

constexpr const char* NameOf(Pattern pattern) {
  return pattern == Pattern::kLeak ? "leak" : "working-set";
}

// A judge fills in all but the words: `summary`, `evidence` and `advice` come from its facts, once
// it is linked. Nothing but a renderer reads them.
struct Finding {
  bool Is(const FindingKind& kind) const { return cause->kind == &kind; }
  bool Is(const Cause& other) const { return cause == &other; }

  const Cause* cause = nullptr;
  Severity severity = Severity::kNote;
  std::string summary;
  std::vector<Evidence> evidence;
  std::vector<std::string> advice;
  std::set<ProcessId> processes;
  std::set<int> ranks;
  std::optional<FailedCall> failure;
  std::vector<Holder> holders;
  std::optional<Pattern> pattern;
  std::optional<CardTable> card;
  std::optional<StepReport> step;
  std::optional<HostTable> host;     // It follows the first sentence of the evidence.
  HostParts split;                   // Of all that the process grew by meanwhile.
  std::shared_ptr<Parting> parting;  // If it tells of ranks that were out of step.
  std::vector<Waiter> waits;         // The most to blame first.
  std::optional<Forecast> forecast;
  std::optional<Phase> phase;  // The evidence tells of these two as well.
  std::vector<GrowthPerMark> growth_per;
  std::vector<Finding> effects;  // Those that it accounts for, and that are not listed beside it.

  Time time = 0;
  bool own_cure = false;  // Its advice fits better than the one that its keeper would give.
  std::optional<Identity> identity;  // By default, the site of its top holder.
  uint64_t repeats = 0;              // In so many other processes.
  Mention mention = Mention::kNone;  // If it is an effect.
  // These two point into the ledger, which a report may outlive.
  Facts facts;
  const Failure* refusal = nullptr;  // Behind `failure`, if the ledger has it as one.

  std::optional<size_t> suppressed_by;  // An index into the rules.
  std::optional<size_t> despite;        // A rule that matches, and may not hide it.
  std::optional<Holder> unsuppressed;   // Why not, unless it is an error.
};

struct SuppressionRow {
  SuppressionRule rule;
  std::vector<Finding> hidden;
  uint64_t kept = 0;
};

// A list of holders in a subject's report.
struct Section {
  std::string key;
  std::string title;
  std::vector<std::string> notes;
  std::vector<Holder> holders;
  uint64_t omitted = 0;
};

struct ResourceRow {
  ResourceId resource;
  ProcessId process = 0;
  uint64_t acquired = 0;
  uint64_t released = 0;
  uint64_t inherited = 0;
  uint64_t untraced = 0;
  Amount live;
  Amount peak;
  uint64_t limit = 0;  // 0 if there is none, or it is not known.
};

// Where a process was as it ended.
struct LastPlace {
  Site site;
  StackId stack = 0;
  Time still = 0;  // For how long, if it did not fail there.
};

struct ProcessRow {
  uint32_t pid = 0;
  std::string host;
  std::optional<int> rank;
  std::optional<ProcessId> parent;
  std::vector<std::string> command;
  std::string python;
  Time start = 0;
  Ending ending;
  std::optional<format::Sample> peak_memory;
  std::optional<Raised> exception;  // That ended it.
  std::optional<LastPlace> last_place;
};

struct LibraryRow {
  std::string path;
  std::string version;
  std::string build_id;
};

struct ItemRow {
  ProcessId process = 0;
  Item item;
  Site site;
  bool before_attach = false;
};

// What --from and --to came to, and how finely the trace can tell of it.
struct StretchNote {
  Time from = 0;
  Time to = 0;
  Time sample_interval = 0;  // The monitor's longest within it; 0 without a monitor.
  bool calls_exact = true;   // Otherwise it begins or ends in folded time.
};

struct JobEnd {
  enum class State {
    kWell,
    kFailed,
    kUnfinished,  // It was still running when the trace, the stretch or the attach ended.
    kUnknown,
  };

  State state = State::kUnknown;
  std::optional<ProcessId> leader;  // The process that stands for the job, if any was traced.
  std::optional<ProcessId> first;   // A rank or a wrapped program that failed beneath it.
  std::set<int> later_ranks;        // That failed or were stopped after that one.
};

struct Report {
  Subject subject = Subject::kEverything;
  std::vector<std::string> traces;
  Time duration = 0;
  JobEnd end;
  bool too_short = false;  // Something was piling up, too little to tell whether it levels off.
  uint64_t errors_elsewhere = 0;  // On other subjects.
  uint64_t warnings_elsewhere = 0;
  std::optional<StretchNote> stretch;
  Folded folded;
  std::vector<Finding> findings;
  std::vector<std::string> other_kills;
  std::vector<SuppressionRow> suppressions;
  std::vector<CardTable> cards;
  std::vector<HostTable> hosts;
  std::shared_ptr<const NcclTable> nccl;
  std::vector<Section> sections;
  std::vector<ResourceRow> resources;
  std::vector<ProcessRow> processes;
  std::vector<LibraryRow> libraries;
  std::vector<ItemRow> items;
  std::map<std::string, CallCount> calls;
  std::vector<std::string> gaps;
};

}  // namespace gputrace
