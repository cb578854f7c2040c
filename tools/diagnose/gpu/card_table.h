// A card at one moment, from one process's side, in rows that sum to its capacity.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/diagnose/blame.h"

namespace gputrace {

inline constexpr std::string_view kDriverPool = "driver-pool";
inline constexpr std::string_view kOtherRanks = "other-ranks";
inline constexpr std::string_view kOtherProcesses = "other-processes";
inline constexpr std::string_view kNotTraced = "not-traced";
inline constexpr std::string_view kFree = "free";

CardTable TableOf(const Blame& blame, const CardScene& scene, ProcessId process);

// A card at its first failure that was not recovered, or else at its peak.
struct CardMoment {
  const CardScene* scene = nullptr;
  const Failure* failure = nullptr;
  ProcessId process = 0;           // The one that failed, or else held most.
  const CardUser* user = nullptr;  // That one, unless it had nothing on the card.
};

std::optional<CardMoment> MomentOf(const Blame& blame, CardId card);

// Each card at that moment.
std::vector<CardTable> CardTables(const Blame& blame);

// 0 if the table has no such row.
uint64_t BytesIn(const CardTable& table, std::string_view owner, CardRow::Part part = {});

const CardUse* UseOf(const Process& process, CardId card);

// Whether the process has, or tried to make, a context there that belongs on another card.
bool IsStray(const Blame& blame, ProcessId id, CardId card);

// Whether it is in a thread that the job started, which begins on GPU 0 whatever its maker set.
bool IsOfOwnThread(const Ledger& ledger, StackId stack);

// "NCCL" for "nccl".
std::string OwnerName(std::string_view owner);

}  // namespace gputrace
