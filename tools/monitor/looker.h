// One look: reads a process's trace, and if a diagnosis blames something whose keeper is not known,
// joins what the ledger says that it holds to its Python objects.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "tools/monitor/coded_records.h"
#include "trace_format/layout.h"
#include "trace_format/records/looks.h"

namespace gputrace {

struct LookOrder {
  std::filesystem::path run;
  format::FileHeader process;
  format::FileHeader monitor;
  format::Occasion occasion = format::Occasion::kGrowth;
  uint64_t memory = 0;    // The most that the walk may take.
  uint64_t deadline = 0;  // When a thread that waits goes on.
  std::function<bool()> still_waits;
};

struct LookResult {
  struct News {
    uint64_t cost = 0;        // In processor time.
    bool hopeless = false;    // No later look could tell anything either.
    bool importing = false;   // Of late it has been importing modules.
    bool suspect = false;     // A diagnosis blames it.
    bool threatened = false;  // It may become urgent.
  };

  News news;
  CodedRecords records;
};

LookResult CarryOut(const LookOrder& order);

}  // namespace gputrace
