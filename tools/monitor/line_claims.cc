#include "tools/monitor/line_claims.h"

#include <algorithm>

#include "tools/diagnose/keepers/kept_by.h"
#include "tools/symbolize/ownership.h"

namespace gputrace {
namespace {

using inspect::Claim;

// A graph's tensors come from dozens of lines.
constexpr size_t kLinesPerResource = 48;
// A line with less than this share of the least leak is in no finding.
constexpr uint64_t kLeastLineShare = 8;

Claim::Kind KindOf(ResourceId resource) {
  if (resource == resources::kFd) return Claim::Kind::kFd;
  if (resource == resources::kProcesses) return Claim::Kind::kProcess;
  return IsThread(resource) ? Claim::Kind::kThread : Claim::Kind::kMemory;
}

bool IsWorthAsking(const LineClaims& line) {
  const Amount& least = line.key.resource->least_growth;
  return (least.count != 0 && line.claims.size() >= least.count / kLeastLineShare) ||
         (least.bytes != 0 && line.weight >= least.bytes / kLeastLineShare);
}

// The outermost: the one that the user's line called.
std::string PackageBehind(const Blame& blame, StackId stack) {
  std::string package;
  for (const Frame& frame : blame.FramesOf(stack)) {
    if (frame.kind == Frame::Kind::kThreadStart || IsUsersPython(frame.file)) break;
    const std::string_view own = PackageOf(frame.file.empty() ? frame.module : frame.file);
    if (!own.empty()) package = own;
  }
  return package;
}

}  // namespace

void LineClaims::KeepOnly(const std::map<std::tuple<ResourceId, uint64_t>, Time>& live) {
  size_t kept = 0;
  weight = 0;
  for (size_t i = 0; i < claims.size(); ++i) {
    const auto now = live.find({key.resource, claims[i].key});
    if (now == live.end() || now->second != acquired[i]) continue;
    weight += claims[i].weight;
    acquired[kept] = acquired[i];
    claims[kept++] = claims[i];
  }
  claims.resize(kept);
  acquired.resize(kept);
}

std::vector<Item> ChildrenOf(const Ledger& ledger, ProcessId id) {
  std::vector<Item> children;
  for (ProcessId other = 0; other < ledger.processes.size(); ++other) {
    const Process& child = ledger.processes[other];
    if (child.parent != id || child.started_by == 0 || child.ending.over()) continue;
    children.push_back({.resource = std::string(resources::kProcesses->name),
                        .key = child.pid,
                        .stack = child.started_by,
                        .since = child.start});
  }
  return children;
}

std::vector<LineClaims> ClaimsByLine(const Blame& blame, const std::vector<Item>& items) {
  std::map<LineKey, LineClaims> by_key;
  std::map<std::pair<ResourceId, StackId>, LineClaims*> by_stack;
  for (const Item& item : items) {
    if (item.stack == 0 || item.inherited || item.what == kCacheSegment) continue;
    const ResourceId resource(item.resource);
    const auto [entry, first] = by_stack.try_emplace({resource, item.stack});
    if (first && !blame.OriginOf(item.stack).importing) {
      const auto key = LineKeyOf(blame, resource, item.stack);
      if (key && key->resource == resource) {
        const auto [line, added] = by_key.try_emplace(*key, LineClaims{*key});
        if (added && !key->file.empty()) line->second.package = PackageBehind(blame, item.stack);
        entry->second = &line->second;
      }
    }
    LineClaims* line = entry->second;
    if (line == nullptr) continue;
    const uint64_t weight = WeightOf(resource, {1, std::max(item.size, item.stands_for)});
    line->claims.push_back({KindOf(resource), item.key, item.size, weight});
    line->acquired.push_back(item.since);
    line->weight += weight;
  }
  std::vector<LineClaims> lines;
  for (auto& [key, line] : by_key) {
    if (IsWorthAsking(line)) lines.push_back(std::move(line));
  }
  std::ranges::stable_sort(lines, std::greater(), &LineClaims::weight);
  std::map<ResourceId, size_t> taken;
  std::erase_if(lines,
                [&](const LineClaims& at) { return ++taken[at.key.resource] > kLinesPerResource; });
  return lines;
}

}  // namespace gputrace
