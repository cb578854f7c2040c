#include "tools/render/captions.h"

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/gpu/card_table.h"
#include "tools/symbolize/ownership.h"
#include "tools/words/wording.h"

namespace gputrace {

std::string ShortName(const std::string& function) {
  // Python's "<module>" and "main.<locals>.step" have no template arguments.
  const bool python = function.starts_with('<') || function.find(".<") != std::string::npos;
  if (python || function.find("operator") != std::string::npos) return function;
  std::string name;
  int depth = 0;
  for (const char c : function) {
    if (c == '>') --depth;
    if (depth <= 0) name += c;
    if (c == '<') ++depth;
  }
  return name;
}

std::string Where(const Frame& frame) {
  return frame.line != 0 ? fmt::format("{}:{}", BaseName(frame.file), frame.line)
                         : fmt::format("{}+{:#x}", BaseName(frame.module), frame.address);
}

std::vector<ShownRow> RowsOf(const CardTable& card) {
  std::vector<ShownRow> shown;
  for (const CardRow& row : card.rows) {
    const std::string owner = OwnerName(row.owner);
    if (row.part == CardRow::Part::kIdle) {
      shown.push_back({owner + (row.owner == kPyTorch ? ", idle cache" : ", idle"), row});
    } else if (row.part != CardRow::Part::kLive || !card.tensors.telling()) {
      shown.push_back({row.part == CardRow::Part::kLive ? owner + ", live tensors" : owner, row});
    } else {
      for (const TensorRole role : kRoleOrder) {
        if (card.tensors[role] != 0)
          shown.push_back({Describe(role), {row.owner, row.part, card.tensors[role]}, role});
      }
    }
  }
  return shown;
}

std::string DescribeModules(const CardTable& card) {
  constexpr size_t kModulesListed = 3;
  constexpr uint64_t kLeastShare = 20;
  const uint64_t all = card.tensors[TensorRole::kActivations];
  if (all < BytesIn(card, kPyTorch, CardRow::Part::kLive) / kLeastShare ||
      all < card.tensors[TensorRole::kKept])
    return "";
  std::vector<std::string> parts;
  for (const auto& [name, bytes] : card.tensors.modules) {
    if (parts.size() < kModulesListed && bytes >= all / kLeastShare)
      parts.push_back(fmt::format("{} in {}", Bytes(bytes), name));
  }
  return parts.empty() ? "" : fmt::format("Activations: {}.", fmt::join(parts, ", "));
}

std::string DescribeHeadroom(const CardTable& card) {
  if (card.at_failure) return "";
  return fmt::format("Headroom: {}{}, or {} of the card, was free or idle in the cache.",
                     card.measured ? "" : "at most ", Bytes(card.headroom),
                     Percent(card.headroom, card.capacity));
}

std::string Title(const Report& report, const CardTable& card) {
  return fmt::format("GPU {}{} on {}, at {} ({} in), as pid {} saw it", card.device,
                     card.name.empty() ? "" : " (" + card.name + ")", card.host,
                     card.at_failure ? "the failure" : "its peak", Duration(card.time),
                     report.processes[card.process].pid);
}

std::string Title(const HostTable& table) {
  return fmt::format(
      "Host memory on {} ({}, {}), {} ({} in)", table.host,
      table.cgroup.empty() ? "the whole machine" : "cgroup " + table.cgroup, Bytes(table.limit),
      table.at_kill ? "just before the kill" : "at the job's peak", Duration(table.time));
}

std::string Title(const CommunicatorRow& row) {
  std::string title = fmt::format("Communicator {}", row.id);
  if (row.size != 0) title += ": " + Count(row.size, "rank");
  if (row.size > row.ranks.size()) title += fmt::format(" ({} seen)", Count(row.ranks.size()));
  if (row.parent) title += fmt::format(" of communicator {}", *row.parent);
  return title + (row.made_by.empty()
                      ? ", whose making was not traced"
                      : fmt::format(", made by {} at {}", row.made_by, Where(row.site)));
}

std::string Describe(const Folded& folded) {
  std::string text = fmt::format("Folded up to {}", Duration(folded.until.value_or(0)));
  if (folded.processes != 0) {
    text += fmt::format(", with {} only counted", Count(folded.processes, "finished process"));
    if (folded.failed != 0) text += fmt::format(" ({} ended badly)", Count(folded.failed));
  }
  return text +
         (folded.divided
              ? ". Within that time growth is approximate, and counts and peaks are of all of it."
              : ".");
}

const ProcessRow& RootOf(const Report& report) {
  return report.processes[report.end.leader.value_or(0)];
}

std::string Outcome(const Report& report) {
  if (report.processes.empty()) return {};
  const ProcessRow& root = RootOf(report);
  return fmt::format("{} {} after {}; {} traced.",
                     BaseName(root.command.empty() ? "The job" : root.command[0].c_str()),
                     Describe(root.ending), Duration(root.ending.time),
                     Count(report.processes.size() + report.folded.processes, "process"));
}

}  // namespace gputrace
