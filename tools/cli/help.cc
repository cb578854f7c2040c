#include "tools/cli/help.h"

#include <unistd.h>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "spdlog/fmt/fmt.h"
#include "tools/cli/output.h"
#include "tools/render/page.h"

namespace gputrace {
namespace {

int Print(int fd, const std::function<void(Page&)>& write) {
  return WriteTo({}, fd, [&](std::ostream& out) {
    Page page(out, StyleFor({}, fd));
    write(page);
  });
}

// They are not wrapped, so that they can be copied.
void WriteExamples(const char* examples, Page& page) {
  page.Heading("Examples:");
  for (const auto example : absl::StrSplit(examples, '\n')) page.Verbatim(2, std::string(example));
}

}  // namespace

int PrintHelp(std::span<const Command* const> commands, int fd) {
  Terms terms;
  for (const Command* command : commands) {
    if (command->summary != nullptr) terms.emplace_back(command->name, command->summary);
  }
  return Print(fd, [&](Page& page) {
    page.Paragraph(
        "", "Names what a job ran out of, who held it, the line that acquired it, and the cure.");
    page.Break();
    page.Paragraph("Usage: ", "gputrace COMMAND [OPTIONS]", Ink::kBold);
    page.Heading("Commands:");
    page.Glossary(terms);
    WriteExamples(
        "gputrace run -- python train.py\n"
        "LD_PRELOAD=$(gputrace lib) python train.py; gputrace report",
        page);
    page.Break();
    page.Paragraph("",
                   "`gputrace COMMAND --help` has a command's options and examples, and "
                   "`gputrace --version` the version.");
  });
}

int PrintHelp(const Command& command, std::span<const CommandLine::Option> options) {
  Terms terms;
  for (const CommandLine::Option& option : options) {
    const std::string names = absl::StrReplaceAll(option.names, {{",", ", "}});
    terms.emplace_back(option.value.empty() ? names : names + " " + option.value, option.help);
  }
  terms.emplace_back("-h, --help", "Print this");
  return Print(STDOUT_FILENO, [&](Page& page) {
    if (command.summary != nullptr) page.Paragraph("", std::string(command.summary) + ".");
    page.Break();
    page.Paragraph(
        "Usage: ",
        fmt::format("gputrace {}{}{}{}", command.name, options.empty() ? "" : " [OPTIONS]",
                    *command.operands == '\0' ? "" : " ", command.operands),
        Ink::kBold);
    page.Break();
    page.Glossary(terms);
    if (command.examples != nullptr) WriteExamples(command.examples, page);
  });
}

}  // namespace gputrace
