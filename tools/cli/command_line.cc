#include "tools/cli/command_line.h"

#include <CLI/CLI.hpp>
#include <climits>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "spdlog/fmt/fmt.h"
#include "tools/cli/commands.h"
#include "tools/cli/help.h"
#include "tools/words/spelling.h"

namespace gputrace {
namespace {

constexpr double kMostSeconds = 1e9;

absl::Status Mistake(const std::string& sentence) { return absl::InvalidArgumentError(sentence); }

bool IsOption(std::string_view word) { return word.size() > 1 && word[0] == '-'; }

std::vector<std::string> NamesOf(const CommandLine::Option& option) {
  return absl::StrSplit(option.names, ',');
}

std::string AnyOf(const std::vector<std::string>& choices) {
  if (choices.size() == 1) return choices[0];
  return absl::StrJoin(choices.begin(), choices.end() - 1, ", ") + " or " + choices.back();
}

}  // namespace

void CommandLine::Flag(std::string names, bool& target, std::string help) {
  options_.push_back({std::move(names), "", std::move(help), [&target](const std::string& word) {
                        return absl::SimpleAtob(word, &target)
                                   ? absl::OkStatus()
                                   : Mistake(fmt::format("no value, not `{}`.", word));
                      }});
}

void CommandLine::Text(std::string names, std::string value, std::string& target,
                       std::string help) {
  options_.push_back(
      {std::move(names), std::move(value), std::move(help), [&target](const std::string& word) {
         target = word;
         return absl::OkStatus();
       }});
}

void CommandLine::Texts(std::string names, std::string value, std::vector<std::string>& target,
                        std::string help) {
  options_.push_back(
      {std::move(names), std::move(value), std::move(help), [&target](const std::string& word) {
         target.push_back(word);
         return absl::OkStatus();
       }});
}

void CommandLine::Choice(std::string names, std::vector<std::string> choices, std::string& target,
                         std::string help) {
  const std::string value = absl::StrJoin(choices, "|");
  const auto take = [&target, choices = std::move(choices)](const std::string& word) {
    target = word;
    if (std::ranges::count(choices, word) != 0) return absl::OkStatus();
    const auto meant = Closest(word, choices);
    return Mistake(fmt::format("{}, not `{}`{}", AnyOf(choices), word,
                               meant ? fmt::format("; did you mean `{}`?", *meant) : "."));
  };
  options_.push_back({std::move(names), value, std::move(help), take});
}

void CommandLine::Seconds(std::string names, double least, std::optional<double>& target,
                          std::string help) {
  const auto take = [&target, least](const std::string& word) {
    if (absl::SimpleAtod(word, &target.emplace()) && *target >= least && *target <= kMostSeconds)
      return absl::OkStatus();
    return Mistake(fmt::format("a number of seconds from {:g} to {:.0f}, not `{}`.", least,
                               kMostSeconds, word));
  };
  options_.push_back({std::move(names), "S", std::move(help), take});
}

void CommandLine::Count(std::string names, uint64_t& target, std::string help) {
  const auto take = [&target](const std::string& word) {
    if (absl::SimpleAtoi(word, &target) && target >= 1 && target <= INT_MAX)
      return absl::OkStatus();
    return Mistake(fmt::format("a whole number from 1 to {}, not `{}`.", INT_MAX, word));
  };
  options_.push_back({std::move(names), "N", std::move(help), take});
}

void CommandLine::Operands(std::string name, std::vector<std::string>& target, std::string help) {
  options_.push_back({std::move(name), "", std::move(help), nullptr});
  operands_ = &target;
}

void CommandLine::Job(std::string name, std::vector<std::string>& target, std::string help) {
  options_.push_back({std::move(name), "", std::move(help), nullptr});
  job_ = &target;
}

void CommandLine::Check(std::function<absl::Status()> check) {
  checks_.push_back(std::move(check));
}

const CommandLine::Option* CommandLine::Find(std::string_view name) const {
  for (const Option& option : options_) {
    if (std::ranges::count(NamesOf(option), name) != 0) return &option;
  }
  return nullptr;
}

std::span<char*> CommandLine::OwnWords() const {
  if (job_ == nullptr) return words_;
  size_t count = 0;
  while (count < words_.size() && IsOption(words_[count]) &&
         words_[count] != std::string_view("--")) {
    const Option* option = Find(words_[count++]);
    if (option != nullptr && !option->value.empty() && count < words_.size()) ++count;
  }
  return words_.first(count);
}

absl::Status CommandLine::UnknownOption(const std::string& word) const {
  std::vector<std::string> names = {"help"};
  for (const Option& option : options_) {
    if (option.take) names.push_back(NamesOf(option).back().substr(2));
  }
  const std::string name = word.substr(0, word.find('='));
  const std::string bare = name.substr(std::min(name.find_first_not_of('-'), name.size()));
  std::optional<std::string> meant = Closest(bare, names);
  const auto begins = [&](const std::string& whole) { return whole.starts_with(bare); };
  if (!meant && bare.size() == 1 && std::ranges::count_if(names, begins) == 1)  // As in -o.
    meant = *std::ranges::find_if(names, begins);
  for (const Option& option : options_) {  // As in --json.
    const std::vector<std::string> choices = absl::StrSplit(option.value, '|');
    if (!meant && choices.size() > 1 && std::ranges::count(choices, bare) != 0)
      meant = NamesOf(option).back().substr(2) + " " + bare;
  }
  return Mistake(fmt::format("{} has no option `{}`; {}", command_.name, name,
                             meant ? fmt::format("did you mean `--{}`?", *meant)
                                   : fmt::format("see `gputrace {} --help`.", command_.name)));
}

absl::Status CommandLine::TakeOperands(const std::vector<std::string>& words) const {
  bool literal = false;
  for (const std::string& word : words) {
    if (word == "--" && !std::exchange(literal, true)) continue;
    if (!literal && IsOption(word)) return UnknownOption(word);
    if (operands_ == nullptr) {
      return Mistake(
          fmt::format("{0} has no use for `{1}`; see `gputrace {0} --help`.", command_.name, word));
    }
    operands_->push_back(word);
  }
  return absl::OkStatus();
}

absl::Status CommandLine::Take(bool& help) const {
  CLI::App parser;
  parser.allow_extras();  // As operands of its own, it would unpack a word like "[a,b]".
  std::vector<std::pair<const Option*, const CLI::Option*>> declared;
  for (const Option& option : options_) {
    if (!option.take) continue;
    declared.emplace_back(&option, option.value.empty()
                                       ? parser.add_flag(option.names)
                                       : parser.add_option(option.names)->take_all());
  }
  const std::span<char*> own = OwnWords();
  try {
    parser.parse(std::vector<std::string>(own.rbegin(), own.rend()));
  } catch (const CLI::CallForHelp&) {
    help = true;
    return absl::OkStatus();
  } catch (const CLI::ParseError& error) {
    const Option* last = Find(own.back());
    return Mistake(last != nullptr && !last->value.empty()
                       ? fmt::format("{0} needs a value, as in `{0} {1}`.", own.back(), last->value)
                       : fmt::format("{}; see `gputrace {} --help`.", error.what(), command_.name));
  }
  if (absl::Status status = TakeOperands(parser.remaining()); !status.ok()) return status;
  for (const auto& [option, given] : declared) {
    for (const std::string& word : given->results()) {
      if (const absl::Status status = option->take(word); !status.ok()) {
        return Mistake(
            fmt::format("{} takes {}", NamesOf(*option).back(), std::string(status.message())));
      }
    }
  }
  if (job_ != nullptr) {
    const std::span<char*> rest = words_.subspan(own.size());
    const bool marked = !rest.empty() && rest[0] == std::string_view("--");
    job_->assign(rest.begin() + (marked ? 1 : 0), rest.end());
  }
  for (const auto& check : checks_) {
    if (absl::Status status = check(); !status.ok()) return status;
  }
  return absl::OkStatus();
}

std::optional<int> CommandLine::Parse() {
  bool help = false;
  if (const absl::Status status = Take(help); !status.ok()) return Fail(status);
  return help ? std::optional(PrintHelp(command_, options_)) : std::nullopt;
}

}  // namespace gputrace
