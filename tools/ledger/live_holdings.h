// What processes hold now, read from their accounts.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "tools/ledger/ledger.h"
#include "tools/ledger/resource.h"

namespace gputrace {

inline constexpr What kChildProcess = "child process";

// Null if the process never had the resource.
const Account* FindAccount(const Process& process, ResourceId resource);
// All that it ever had, by name.
std::vector<std::pair<ResourceId, const Account&>> AccountsOf(const Process& process);

// One holding for each stack, inherited or not.
enum class HeldAt { kPeak, kEnd, kEndLessStart };
std::vector<Holding> HoldingsOf(const Ledger& ledger, ProcessId id, ResourceId resource, HeldAt at);

std::vector<Holding> LiveHoldings(const Ledger& ledger, ProcessId id, std::string_view resource);

// The threads and processes of the job that are running on the host of `id`. Each process is one
// holding of its parent's.
std::vector<Holding> LiveTasks(const Ledger& ledger, ProcessId id, ProcessId first_of_host);

}  // namespace gputrace
