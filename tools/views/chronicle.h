// A run as a viewer of traces shows it: rows of events, and the timelines of its resources.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tools/views/timelines.h"

namespace gputrace {

struct Event {
  std::string name;
  Time from = 0;
  std::optional<Time> to;  // An instant has none.
  std::vector<std::pair<std::string, std::string>> details;
};

// Its events are in the order of their beginnings. They nest, and never partly overlap.
struct Row {
  std::string name;
  std::vector<Event> events;
};

struct ProcessChronicle {
  std::string name;  // "train.py (rank 0, pid 4211)"
  std::vector<Row> rows;
  std::vector<Timeline> timelines;
};

struct Chronicle {
  Row findings;
  std::map<ProcessId, ProcessChronicle> processes;
  std::vector<Timeline> shared;       // Of a card, a /dev/shm or a host.
  std::vector<std::string> left_out;  // As sentences.
};

// For the replay of a ledger that is to be chronicled: about how many of a series of marks to keep.
inline constexpr size_t kChronicleMarkDetail = 1 << 15;

Chronicle ChronicleOf(const Blame& blame, const Report& report);

}  // namespace gputrace
