#include "tools/system/proc_files.h"

#include <array>
#include <sstream>

#include "absl/strings/str_split.h"
#include "spdlog/fmt/fmt.h"
#include "tools/system/file.h"

namespace gputrace {
namespace {

std::vector<pid_t> NumbersIn(const std::string& folder) {
  std::vector<pid_t> numbers;
  ForEachEntry(folder, [&](const std::filesystem::path& path) {
    const auto number = static_cast<pid_t>(strtol(path.filename().c_str(), nullptr, 10));
    if (number > 0) numbers.push_back(number);
  });
  return numbers;
}

}  // namespace

std::string ReadProcFile(pid_t pid, std::string_view name) {
  const File file(fmt::format("/proc/{}/{}", pid, name));
  std::string text;
  std::array<char, 16384> buffer = {};
  for (ssize_t size = 0; (size = read(file.fd(), buffer.data(), buffer.size())) > 0;)
    text.append(buffer.data(), size);
  return text;
}

std::vector<std::string> ProcStatus::Words(std::string_view field) const {
  const size_t at = text_.find(fmt::format("\n{}:", field));
  if (at == std::string::npos) return {};
  const size_t from = at + field.size() + 2;
  return absl::StrSplit(text_.substr(from, text_.find('\n', from) - from), absl::ByAnyChar(" \t"),
                        absl::SkipEmpty());
}

uint64_t ProcStatus::Number(std::string_view field, int word) const {
  const std::vector<std::string> words = Words(field);
  const size_t index = word < 0 ? words.size() - 1 : word;
  return index < words.size() ? strtoull(words[index].c_str(), nullptr, 10) : 0;
}

char ProcStatus::state() const {
  const std::vector<std::string> words = Words("State");
  return words.empty() ? 'X' : words[0][0];
}

std::string_view MappedRange::file_name() const {
  return std::string_view(path).substr(path.rfind('/') + 1);
}

std::vector<MappedRange> MappingsOf(pid_t pid) {
  constexpr std::string_view kDeleted = " (deleted)";
  std::vector<MappedRange> ranges;
  std::istringstream lines(ReadProcFile(pid, "maps"));
  for (std::string line; std::getline(lines, line);) {
    MappedRange& range = ranges.emplace_back();
    char dash = 0;
    std::string device;
    std::istringstream fields(line);
    fields >> std::hex >> range.start >> dash >> range.end >> range.access >> range.offset >>
        device >> std::dec >> range.inode >> std::ws;
    std::getline(fields, range.path);
    if (range.path.ends_with(kDeleted)) range.path.resize(range.path.size() - kDeleted.size());
  }
  return ranges;
}

std::vector<pid_t> ThreadsOf(pid_t pid) { return NumbersIn(fmt::format("/proc/{}/task", pid)); }

std::vector<pid_t> ChildrenOf(pid_t pid) {
  std::vector<pid_t> children = NumbersIn("/proc");
  std::erase_if(children, [&](pid_t other) {
    const ProcStatus status(other);
    return status.Number("PPid") != static_cast<uint64_t>(pid) || other == getpid() ||
           status.state() == 'Z';
  });
  return children;
}

}  // namespace gputrace
