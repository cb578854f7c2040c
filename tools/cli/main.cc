// Hands the command line to the command that its first word names.
#include <unistd.h>

#include <array>
#include <cstring>
#include <iostream>

#include "spdlog/fmt/fmt.h"
#include "tools/cli/commands.h"
#include "tools/cli/help.h"
#include "tools/cli/output.h"
#include "tools/diagnose/mistyped_settings.h"
#include "tools/read/setting.h"
#include "tools/words/spelling.h"

// With LD_PRELOAD exported, a report would otherwise make a new run and then read that.
extern "C" [[gnu::visibility("default")]] const int gputrace_untraced = 1;

namespace gputrace {
namespace {

// In the order of `gputrace --help`.
constexpr std::array kCommands = {
    &kRunCommand,     &kAttachCommand,  &kReportCommand, &kLeaksCommand,   &kFdsCommand,
    &kShmCommand,     &kOomCommand,     &kNcclCommand,   &kCallsCommand,   &kDumpCommand,
    &kWatchCommand,   &kKeepersCommand, &kStacksCommand, &kMetricsCommand, &kDiffCommand,
    &kPackCommand,    &kExportCommand,  &kFoldCommand,   &kDoctorCommand,  &kLibCommand,
    &kMonitorCommand,
};

int Unknown(std::string_view word) {
  std::vector<std::string> names = {"--help", "--version"};
  for (const Command* command : kCommands) {
    // `gputrace --stacks report` has a report's option in the wrong place.
    if (command->summary != nullptr && word != "--stacks") names.emplace_back(command->name);
  }
  if (const auto meant = Closest(word == "-v" || word == "-V" ? "--version" : word, names))
    return Fail(fmt::format("`{}` is not a command; did you mean `gputrace {}`?", word, *meant));
  if (word.starts_with('-'))
    return Fail(fmt::format("`{}` is not a command, and options follow the command.", word));
  return Fail(fmt::format(
      "`{0}` is not a command; see `gputrace --help`, or trace it with `gputrace run -- {0}`.",
      word));
}

void SayMistypedSettings() {
  std::map<std::string, std::string> environment;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string name(*entry, strcspn(*entry, "="));
    environment[name] = Setting(name.c_str());
  }
  for (const std::string& sentence : MistypedSettings(environment)) Say(sentence);
}

int Main(std::span<char*> words) {
  if (words.empty()) {
    PrintHelp(kCommands, STDERR_FILENO);
    return kBadUsage;
  }
  std::string_view name = words[0];
  if (name == "--version") {
    return WriteTo({}, STDOUT_FILENO,
                   [](std::ostream& out) { out << "gputrace " GPUTRACE_VERSION "\n"; });
  }
  std::string help = "--help";
  if (name == help || name == "-h" || name == "help") {
    if (words.size() == 1 || words[1][0] == '-' || words[1] == std::string_view("help"))
      return PrintHelp(kCommands, STDOUT_FILENO);
    name = std::exchange(words[1], help.data());
  }
  for (const Command* command : kCommands) {
    if (name != command->name) continue;
    if (command != &kMonitorCommand) SayMistypedSettings();
    CommandLine line(*command, words.subspan(1));
    return command->run(line);
  }
  return Unknown(name);
}

}  // namespace
}  // namespace gputrace

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  try {
    return gputrace::Main({argv + std::min(argc, 1), argv + argc});
  } catch (const std::exception& error) {
    return gputrace::Fail(error.what());
  }
}
