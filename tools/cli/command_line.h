// The words after a command's name. The command declares its options, which is also its help, and
// then calls Parse.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace gputrace {

class CommandLine;

struct Command {
  const char* name;
  const char* summary;  // Null leaves it out of `gputrace --help`.
  const char* operands;
  const char* examples;           // One to a line.
  int (*run)(CommandLine& line);  // Returns the exit status.
};

class CommandLine {
 public:
  struct Option {
    std::string names;  // As in "-o,--dir". An operand has a name in capitals.
    std::string value;  // What the help calls it. Empty for a flag.
    std::string help;
    std::function<absl::Status(const std::string&)> take;  // An error says what is needed.
  };

  CommandLine(const Command& command, std::span<char*> words) : command_(command), words_(words) {}

  void Flag(std::string names, bool& target, std::string help);
  void Text(std::string names, std::string value, std::string& target, std::string help);
  void Texts(std::string names, std::string value, std::vector<std::string>& target,
             std::string help);
  void Choice(std::string names, std::vector<std::string> choices, std::string& target,
              std::string help);
  void Seconds(std::string names, double least, std::optional<double>& target, std::string help);
  void Count(std::string names, uint64_t& target, std::string help);

  // The words that are not options. Without this or Job, there may be none.
  void Operands(std::string name, std::vector<std::string>& target, std::string help);

  // The options end at "--" or at the first word that is not one, and the rest is the job's.
  void Job(std::string name, std::vector<std::string>& target, std::string help);

  // Runs once all the words have been taken. An error is one sentence for the user.
  void Check(std::function<absl::Status()> check);

  // An exit status if that was all: the help has been printed, or a mistake named.
  std::optional<int> Parse();

 private:
  const Option* Find(std::string_view name) const;
  std::span<char*> OwnWords() const;
  absl::Status UnknownOption(const std::string& word) const;
  absl::Status TakeOperands(const std::vector<std::string>& words) const;
  absl::Status Take(bool& help) const;

  const Command& command_;
  std::span<char*> words_;
  std::vector<Option> options_;
  std::vector<std::function<absl::Status()>> checks_;
  std::vector<std::string>* operands_ = nullptr;
  std::vector<std::string>* job_ = nullptr;
};

}  // namespace gputrace
