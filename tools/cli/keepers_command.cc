#include <unistd.h>

#include "spdlog/fmt/fmt.h"
#include "tools/cli/analysis.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.h"
#include "tools/inspect/look.h"
#include "tools/render/keepers.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

constexpr size_t kKeepersShown = 10;  // Of each measure.
constexpr size_t kKeepersShownWithAll = 100;

Json KeepersAsJson(const KeeperTable& table) {
  return {{"pid", table.pid},
          {"gaps", table.gaps},
          {"keepers", Each(table.rows, [](const KeeperRow& row) { return Of(row); })}};
}

int PrintKeepers(const ReportOptions& options, const std::vector<KeeperTable>& tables, Json json) {
  return WriteTo(options, STDOUT_FILENO, [&](std::ostream& out) {
    json["schema"] = kSchema;
    if (options.format == "json") return gputrace::Print(json, 2, out);
    Page page(out, StyleFor(options, STDOUT_FILENO));
    for (const KeeperTable& table : tables) WriteKeepers(table, page);
    if (tables.empty()) {
      page.Paragraph("",
                     "No process was looked at: the monitor looks only when something grows or "
                     "runs out. `gputrace keepers PID` looks at a running one.");
    }
  });
}

int KeepersOfProcess(pid_t pid, const ReportOptions& options) {
  const auto look = inspect::LookInside(pid, {});
  if (!look.ok()) {
    return Fail(
        fmt::format("cannot look inside pid {}: {}.", pid, std::string(look.status().message())));
  }
  const std::string python = PythonVersion(look->python_version());
  KeeperTable table = {
      .pid = static_cast<uint32_t>(pid),
      .who = fmt::format("pid {}: Python {}, {}", pid, python, Count(look->objects(), "object")),
      .gaps = look->gaps()};
  for (const auto& [keeper, contents] :
       look->Largest(options.all ? kKeepersShownWithAll : kKeepersShown)) {
    KeeperRow& row = table.rows.emplace_back(KeeperRow{keeper, contents});
    if (!keeper.site) continue;
    row.site = {keeper.site->file, keeper.site->line, keeper.site->function, Site::Via::kOwnCode};
    row.site->cell = look->CellOf(keeper.site->file).value_or(inspect::Cell()).number;
  }
  Json json = KeepersAsJson(table);
  json.update({{"python", python}, {"objects", look->objects()}, {"complete", look->complete()}});
  return PrintKeepers(options, {table}, json);
}

int KeepersOfTrace(const ReportOptions& options) {
  const auto analysis = Analysis::Of(options);
  if (!analysis.ok()) return Fail(analysis.status());
  std::vector<KeeperTable> tables =
      KeeperTables(Blame((*analysis)->ledger(), (*analysis)->names()));
  for (KeeperTable& table : tables) {
    if (!options.all && table.rows.size() > kKeepersShown) table.rows.resize(kKeepersShown);
  }
  return PrintKeepers(options, tables, {{"processes", Each(tables, KeepersAsJson)}});
}

int KeepersCommand(CommandLine& line) {
  ReportOptions options;
  line.Operands("PID | TRACE", options.traces,
                "A running Python process, traced or not; or a trace (default: the newest run)");
  line.Flag("--all", options.all, "List smaller keepers too");
  AddFormat(line, options);
  AddOutput(line, options);
  AddColour(line, options);
  if (const auto status = line.Parse()) return *status;
  const pid_t pid = PidOperand(options);
  return pid != 0 ? KeepersOfProcess(pid, options) : KeepersOfTrace(options);
}

}  // namespace

const Command kKeepersCommand = {"keepers", "Which Python variables keep memory, fds and threads",
                                 "[PID | TRACE...]",
                                 "gputrace keepers 4211\n"
                                 "gputrace keepers bug.gtpack\n"
                                 "gputrace keepers 4211 --all --format json",
                                 KeepersCommand};

}  // namespace gputrace
