#include <unistd.h>

#include <nlohmann/json.hpp>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "spdlog/fmt/fmt.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.h"
#include "tools/inspect/look.h"
#include "tools/render/page.h"
#include "tools/symbolize/ownership.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

using inspect::Contents;
using inspect::Holdings;

constexpr size_t kKeepersShown = 10;  // Of each measure.
constexpr size_t kKeepersShownWithAll = 100;

struct KeptFigure {
  uint64_t Contents::* field;
  const char* json;
  const char* text;
  bool in_bytes;
};

constexpr std::array<KeptFigure, 10> kKeptFigures = {{
    {&Contents::gpu_tensors, "gpu_tensor_bytes", "GPU tensors", true},
    {&Contents::cpu_tensors, "cpu_tensor_bytes", "CPU tensors", true},
    {&Contents::pinned_tensors, "pinned_tensor_bytes", "pinned tensors", true},
    {&Contents::shared_tensors, "shared_tensor_bytes", "shared tensors", true},
    {&Contents::arrays, "array_bytes", "arrays", true},
    {&Contents::objects, "object_bytes", "objects", true},
    {&Contents::mapped, "mapped_bytes", "mappings", true},
    {&Contents::fds, "fds", "fd", false},
    {&Contents::threads, "threads", "thread", false},
    {&Contents::processes, "processes", "process", false},
}};

nlohmann::ordered_json KeeperAsJson(const inspect::Look& look, const Holdings& holdings) {
  using Json = nlohmann::ordered_json;
  const inspect::Keeper& keeper = holdings.keeper;
  const auto or_null = [](const auto& value, bool known) { return known ? Json(value) : Json(); };
  Json json = {{"path", keeper.path},
               {"type", keeper.type},
               {"element_type", or_null(keeper.element_type, !keeper.element_type.empty())},
               {"length", or_null(keeper.length.value_or(0), keeper.length.has_value())},
               {"bound", or_null(keeper.bound.value_or(0), keeper.bound.has_value())},
               {"how", NameOf(keeper.how)},
               {"owner", or_null(keeper.owner, !keeper.owner.empty())},
               {"site", nullptr},
               {"cycle", keeper.cycle},
               {"bytes", holdings.contents.bytes()}};
  if (const auto& site = keeper.site) {
    const auto cell = look.CellOf(site->file);
    json["site"] = {{"file", site->file},
                    {"line", site->line},
                    {"function", site->function},
                    {"cell", cell ? Json(cell->number) : Json()}};
  }
  for (const KeptFigure& figure : kKeptFigures) json[figure.json] = holdings.contents.*figure.field;
  return json;
}

void PrintKeepersAsJson(pid_t pid, const inspect::Look& look, const std::vector<Holdings>& all,
                        std::ostream& out) {
  using Json = nlohmann::ordered_json;
  Json json = {{"schema", 1},
               {"pid", pid},
               {"python", PythonVersion(look.python_version())},
               {"objects", look.objects()},
               {"complete", look.complete()},
               {"gaps", look.gaps()},
               {"keepers", Json::array()}};
  for (const Holdings& holdings : all) json["keepers"].push_back(KeeperAsJson(look, holdings));
  out << json.dump(2, ' ', true, Json::error_handler_t::replace) << '\n';
}

// "list of 400 dict, through autograd graphs"
std::string WhatKeeperIs(const inspect::Keeper& keeper) {
  const auto short_name = [](const std::string& type) { return type.substr(type.rfind('.') + 1); };
  if (keeper.how == inspect::How::kGarbage) {
    return fmt::format("garbage in {}: {}", Count(keeper.length.value_or(0), "cycle"),
                       absl::StrJoin(keeper.cycle, " -> "));
  }
  std::string text = short_name(keeper.type);
  if (keeper.length) text += " of " + Count(*keeper.length);
  if (!keeper.element_type.empty()) text += " " + short_name(keeper.element_type);
  if (keeper.bound) text += ", at most " + Count(*keeper.bound);
  if (keeper.how == inspect::How::kGraph) text += ", through autograd graphs";
  if (keeper.how == inspect::How::kView) text += ", through views";
  if (keeper.how == inspect::How::kTraceback) text += ", through tracebacks";
  // The path alone does not say where to find these.
  const bool local = keeper.frame || keeper.owner.find("<locals>") != std::string::npos;
  if (keeper.frame) {
    text += ", in " + keeper.frame->function;
  } else if (local || keeper.path.starts_with("self.")) {
    text += ", in " + keeper.owner.substr(keeper.owner.starts_with("__main__.") ? 9 : 0);
  }
  return text;
}

std::string WhatIsKept(const Contents& contents) {
  std::vector<std::string> parts;
  for (const KeptFigure& figure : kKeptFigures) {
    const uint64_t amount = contents.*figure.field;
    const bool trifling = figure.in_bytes && amount < contents.bytes() / 20;
    if (amount == 0 || trifling) continue;
    parts.push_back(figure.in_bytes ? Bytes(amount) + " of " + figure.text
                                    : Count(amount, figure.text));
  }
  return absl::StrJoin(parts, ", ");
}

void PrintKeepers(pid_t pid, const inspect::Look& look, const std::vector<Holdings>& all,
                  Page& page) {
  page.Paragraph("", fmt::format("pid {}: Python {}, {}", pid, PythonVersion(look.python_version()),
                                 Count(look.objects(), "object")));
  for (const std::string& gap : look.gaps()) page.Paragraph("", gap, Ink::kPlain, Ink::kYellow);
  for (const auto& [keeper, contents] : all) {
    page.Break();
    page.Paragraph(keeper.path + "  ", WhatKeeperIs(keeper), Ink::kBold);
    page.Paragraph("  keeps    ", WhatIsKept(contents), Ink::kDim);
    if (!keeper.site) continue;
    const auto cell = look.CellOf(keeper.site->file);
    page.Paragraph("  grows at ",
                   cell ? fmt::format("cell {}, line {}", cell->number, keeper.site->line)
                        : fmt::format("{}:{}", BaseName(keeper.site->file), keeper.site->line),
                   Ink::kDim);
  }
}

int KeepersOfProcess(pid_t pid, const ReportOptions& options) {
  const auto look = inspect::LookInside(pid, {});
  if (!look.ok())
    return Fail(
        fmt::format("cannot look inside pid {}: {}.", pid, std::string(look.status().message())));
  const std::vector<Holdings> all =
      look->Largest(options.all ? kKeepersShownWithAll : kKeepersShown);
  return WriteTo(options, STDOUT_FILENO, [&](std::ostream& out) {
    if (options.format == "json") return PrintKeepersAsJson(pid, *look, all, out);
    Page page(out, StyleFor(options, STDOUT_FILENO));
    PrintKeepers(pid, *look, all, page);
  });
}

int KeepersCommand(CommandLine& line) {
  ReportOptions options;
  std::vector<std::string> operands;
  line.Operands("PID", operands, "A running Python process, traced or not");
  line.Flag("--all", options.all, "List smaller keepers too");
  AddFormat(line, options);
  AddOutput(line, options);
  AddColour(line, options);
  if (const auto status = line.Parse()) return *status;
  pid_t pid = 0;
  if (operands.size() != 1 || !absl::SimpleAtoi(operands[0], &pid) || pid <= 0) {
    return Fail("keepers needs the id of one process, as in `gputrace keepers 4211`.");
  }
  return KeepersOfProcess(pid, options);
}

}  // namespace

const Command kKeepersCommand = {"keepers", "Which Python variables keep memory, fds and threads",
                                 "PID",
                                 "gputrace keepers 4211\n"
                                 "gputrace keepers 4211 --all --format json",
                                 KeepersCommand};

}  // namespace gputrace
