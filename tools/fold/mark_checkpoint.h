// What folding keeps of a process's marks and scopes: those that its ledger kept, each at its own
// time and with its ordinal.
#pragma once

#include <vector>

#include "tools/fold/entry.h"
#include "tools/ledger/marks.h"

namespace gputrace {

// `start` is the files' time of the ledger's 0.
inline std::vector<Entry> KeptMarks(const std::vector<MarkSeries>& all, uint32_t file,
                                    uint64_t start) {
  std::vector<Entry> entries;
  for (const MarkSeries& series : all) {
    for (const Occurrence& at : series.kept) {
      const auto add = [&](Time time, const auto& record) {
        entries.emplace_back(
            Position{start + time, entries.size(), file, static_cast<uint32_t>(at.thread)}, record);
      };
      if (!series.of_scopes) {
        add(at.time, format::Mark{{at.name}, at.ordinal});
        continue;
      }
      add(at.time, format::ScopeBegin{{at.name}, at.scope, at.suspends, at.ordinal});
      if (at.end != Occurrence::kOpen) add(at.end, format::ScopeEnd{at.scope, at.raised});
    }
  }
  return entries;
}

}  // namespace gputrace
