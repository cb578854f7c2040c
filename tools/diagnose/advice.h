// Advice to set a variable, which goes by what the process had made of it at the time.
#pragma once

#include <string>

#include "tools/ledger/ledger.h"

namespace gputrace {

// One of format::kAdvisedVariables, at some moment.
struct VariableState {
  // For a library that looks once, at `read`.
  bool SeenBy(Time read) const { return !changed || *changed <= read; }

  std::string value;            // Empty if unset.
  std::optional<Time> changed;  // When the program gave it that value, if it started with another.
};

VariableState VariableAt(const Process& process, const std::string& name, Time time);

// Allocators look before the program runs, so nothing that it sets reaches them.
std::string VariableAtStart(const Process& process, const std::string& name);

// Whether malloc was started with at most two arenas.
bool HasFewArenas(const Process& process);

// Each is of a failure at `time`.
std::string AdviseLaunchBlocking(const Process& process, Time time);
std::string AdviseLazyLoading(const Process& process, Time time);
std::string AdviseCudnnLog(const Process& process, Time time);
std::string AdviseXlaPool(const Process& process, Time time, Time first_allocation);
// `sought` is what the log would tell.
std::string AdviseNcclLog(const Process& process, Time time, Time first_init,
                          std::string_view sought);

}  // namespace gputrace
