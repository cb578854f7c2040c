#include "tools/views/keepers.h"

#include <algorithm>

#include "tools/symbolize/ownership.h"

namespace gputrace {
namespace {

// The last look comes after the locals have gone. A later one that saw this much less is of no use.
constexpr uint64_t kLeastOfFullest = 2;

const Look& FullestOf(const std::vector<Look>& looks) {
  const auto seen = [](const Look& look) {
    uint64_t bytes = 0;
    for (const inspect::Holdings& holdings : look.keepers) bytes += holdings.contents.bytes();
    return bytes;
  };
  const uint64_t most = seen(std::ranges::max(looks, {}, seen));
  return *std::find_if(looks.rbegin(), looks.rend(),
                       [&](const Look& look) { return seen(look) >= most / kLeastOfFullest; });
}

KeeperTable TabulateLook(const Blame& blame, ProcessId id, const Look& look) {
  KeeperTable table = {blame.process(id).pid, blame.Who(id), look.time, look.gaps};
  for (const auto& [keeper, contents] : look.keepers) {
    KeeperRow& row = table.rows.emplace_back(KeeperRow{keeper, contents});
    if (const auto& site = keeper.site; site && IsUsersPython(site->file))
      row.site = blame.SiteAt({Frame::Kind::kPython, site->function, site->file, site->line});
  }
  for (const auto& [key, weight, shares] : look.lines) {
    if (!IsUsersPython(key.file)) continue;
    for (const LineHeld::Share& share : shares) {
      table.rows[share.keeper].sources.push_back(
          {key.resource, share.weight, blame.SiteAt({.file = key.file, .line = key.line})});
    }
  }
  std::ranges::stable_sort(table.rows, std::greater(), [](const KeeperRow& row) {
    uint64_t made = 0;
    for (const KeeperRow::Source& source : row.sources)
      made += source.resource == resources::kHeap ? source.weight : 0;
    return std::max(row.contents.bytes(), made);
  });
  return table;
}

}  // namespace

std::vector<KeeperTable> KeeperTables(const Blame& blame) {
  std::vector<KeeperTable> tables;
  for (ProcessId id = 0; id < blame.ledger().processes.size(); ++id) {
    const std::vector<Look>& looks = blame.process(id).looks.all;
    if (!looks.empty()) tables.push_back(TabulateLook(blame, id, FullestOf(looks)));
  }
  return tables;
}

}  // namespace gputrace
