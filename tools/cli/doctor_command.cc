#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "spdlog/fmt/fmt.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.h"
#include "tools/doctor/doctor.h"
#include "tools/render/page.h"

namespace gputrace {
namespace {

using doctor::Check;
using doctor::Outcome;

constexpr int kCheckFailed = 1;

struct Label {
  const char* text;
  const char* json;
  Ink ink;
};

Label LabelOf(Outcome outcome) {
  if (outcome == Outcome::kOk) return {"ok", "ok", Ink::kPlain};
  if (outcome == Outcome::kFailed) return {"FAILED", "failed", Ink::kRed};
  return {"not checked", "not-checked", Ink::kDim};
}

void PrintJson(const std::vector<Check>& checks, bool ok, std::ostream& out) {
  using Json = nlohmann::ordered_json;
  Json json = {{"schema", 1}, {"ok", ok}, {"checks", Json::array()}};
  for (const Check& check : checks) {
    json["checks"].push_back(
        {{"name", check.name}, {"status", LabelOf(check.outcome).json}, {"detail", check.detail}});
  }
  out << json.dump(2, ' ', true, Json::error_handler_t::replace) << '\n';
}

void PrintText(const std::vector<Check>& checks, const TextStyle& style, std::ostream& out) {
  Page page(out, style);
  for (const Check& check : checks) {
    const Label label = LabelOf(check.outcome);
    page.Paragraph(fmt::format("{:<13}{:<16}", label.text, check.name), check.detail, label.ink);
  }
}

int Doctor(CommandLine& line) {
  ReportOptions options;
  std::string named;
  line.Text("--python", "PYTHON", named, "The interpreter to check (default: python3)");
  AddFormat(line, options);
  AddColour(line, options);
  if (const auto status = line.Parse()) return *status;
  const auto python = named.empty() ? std::nullopt : std::optional(named);
  const auto library = LibraryPath();
  const std::vector<Check> checks =
      library.ok() ? doctor::Examine({*library, WithPreload(*library), RunsFolder(), python})
                   : std::vector<Check>{
                         {"library", Outcome::kFailed, std::string(library.status().message())}};
  const bool ok = std::ranges::count(checks, Outcome::kFailed, &Check::outcome) == 0;
  const int status = WriteTo(options, STDOUT_FILENO, [&](std::ostream& out) {
    if (options.format == "json") return PrintJson(checks, ok, out);
    PrintText(checks, StyleFor(options, STDOUT_FILENO), out);
  });
  if (status != 0) return status;
  return ok ? 0 : kCheckFailed;
}

}  // namespace

const Command kDoctorCommand = {"doctor", "Check what can be traced on this machine", "",
                                "gputrace doctor\n"
                                "gputrace doctor --python .venv/bin/python",
                                Doctor};

}  // namespace gputrace
