// What renderers see of a resource over time.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tools/diagnose/report.h"

namespace gputrace {

struct Layer {
  enum class Kind {
    kHeld,
    kRest,  // All that is too small for a layer of its own, or was inherited.
    kIdle,  // Taken, and not in use.
  };

  uint64_t peak() const { return values.empty() ? 0 : std::ranges::max(values); }

  Kind kind = Kind::kHeld;
  std::string label;
  std::optional<Holder> holder;  // If the layer is one site's.
  bool blamed = false;           // By a finding.
  std::vector<uint64_t> values;  // One for each step.
};

struct RefusalMark {
  Time time = 0;
  std::string label;
  bool recovered = false;
};

// A scope of the job's, or a mark, which ends as it begins.
struct PhaseSpan {
  std::string name;
  Time from = 0;
  Time to = 0;
  size_t row = 0;  // Shared by those that belong together.
};

// Who held a resource at one moment. Unlike in a finding, each stack is a holder of its own.
struct Snapshot {
  std::optional<Time> failure;  // Otherwise it is of the peak.
  bool own_peaks = false;       // Of several processes, each at its own.
  std::vector<Holder> holders;  // The largest first.
};

// One resource, in all the processes that share a limit on it.
struct Timeline {
  Time StartOf(size_t index) const { return origin + static_cast<Time>(index) * step; }

  ResourceId resource;
  std::string scope;  // "rank 0, pid 4211", "GPU 1 on n1"
  std::set<ProcessId> processes;
  bool in_bytes = false;  // Otherwise the figures are counts.

  // Each value is of the highest moment in its step. The first step may begin before `from`.
  Time from = 0;
  Time to = 0;
  Time origin = 0;
  Time step = kMillisecond;
  size_t steps = 0;
  std::vector<Layer> layers;  // From the bottom.

  uint64_t limit = 0;  // 0 if there is none, or it is not known.
  std::string limit_name;
  uint64_t outside = 0;  // What else counted against the limit. It is known for one moment only.
  std::string outside_name;

  std::vector<RefusalMark> refusals;
  std::vector<PhaseSpan> phases;
  std::vector<size_t> findings;  // Indices into the report's.
  std::vector<std::string> notes;
  Snapshot snapshot;
};

// Gives it up to a few hundred steps, of which one begins at `anchor`.
void SetSpan(Timeline& timeline, Time from, Time to, Time anchor);

std::vector<uint64_t> TotalsOf(const Timeline& timeline);

// Shrinks all layers alike wherever they sum to more than `most`.
void Cap(Timeline& timeline, uint64_t most);

// Keeps the largest layers and those that are blamed, and sums the others as `rest`. The ones that
// filled first go to the bottom, so that growth shows against a level floor.
void Arrange(Timeline& timeline, std::string rest);

}  // namespace gputrace
