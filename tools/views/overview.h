// What a page shows beside a report's findings.
#pragma once

#include "tools/diagnose/nccl/nccl_lineup.h"
#include "tools/diagnose/nccl/nccl_report.h"
#include "tools/views/keepers.h"
#include "tools/views/timelines.h"

namespace gputrace {

struct Overview {
  Timelines timelines;
  std::vector<CardTable> cards;
  std::vector<HostTable> hosts;
  std::vector<KeeperTable> keepers;
  std::vector<Lineup> lineups;
  std::vector<CommunicatorRow> communicators;  // Those that findings name come first.
};

Overview OverviewOf(const Blame& blame, const Report& report);

}  // namespace gputrace
