#include "tools/system/tasks.h"

#include <sys/syscall.h>

#include <ctime>
#include <vector>

#include "absl/strings/str_split.h"
#include "spdlog/fmt/fmt.h"
#include "tools/ledger/time.h"
#include "tools/system/proc_files.h"
#include "tools/system/processor.h"

namespace gputrace {
namespace {

std::string ReadTaskFile(pid_t pid, pid_t tid, const char* name) {
  return ReadProcFile(pid, fmt::format("task/{}/{}", tid, name));
}

// The rest of the line that begins so, from its last tab or blank on.
std::string LastWordAfter(const std::string& text, const std::string& label) {
  const size_t at = text.starts_with(label) ? 0 : text.find("\n" + label);
  if (at == std::string::npos) return {};
  const std::string line = text.substr(at + 1, text.find('\n', at + 1) - at - 1);
  return line.substr(line.find_last_of(" \t") + 1);
}

uint64_t FigureAfter(const std::string& text, const std::string& label) {
  return strtoull(LastWordAfter(text, label).c_str(), nullptr, 10);
}

uint64_t BytesIn(const std::string& io) {
  return FigureAfter(io, "rchar:") + FigureAfter(io, "wchar:");
}

}  // namespace

std::optional<TaskState> TaskState::Of(pid_t pid, pid_t tid) {
  constexpr std::string_view kName = "Name:\t";
  constexpr std::string_view kState = "\nState:\t";
  const std::string text = ReadTaskFile(pid, tid, "status");
  const size_t state = text.find(kState);
  if (!text.starts_with(kName) || state == std::string::npos) return std::nullopt;
  const auto own_tid = static_cast<pid_t>(FigureAfter(text, "NSpid:"));
  return TaskState{text[state + kState.size()],
                   text.substr(kName.size(), text.find('\n') - kName.size()),
                   own_tid != 0 ? own_tid : tid, FigureAfter(text, "voluntary_ctxt_switches:")};
}

TaskWork TaskWork::Of(pid_t pid, pid_t tid) {
  const std::string text = ReadTaskFile(pid, tid, "stat");
  const std::vector<std::string> fields = absl::StrSplit(text.substr(text.rfind(')') + 1), ' ');
  // Numbered as in proc(5).
  const auto field = [&](size_t number) {
    return number - 2 < fields.size() ? strtoull(fields[number - 2].c_str(), nullptr, 10) : 0;
  };
  return {field(14) + field(15), field(15), field(10) + field(12),
          BytesIn(ReadTaskFile(pid, tid, "io"))};
}

uint64_t BytesMovedBy(pid_t pid) { return BytesIn(ReadProcFile(pid, "io")); }

std::optional<uint64_t> ProcessorTimeOf(pid_t pid) {
  clockid_t clock = 0;
  timespec time = {};
  if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) != 0) return {};
  return time.tv_sec * kSecond + time.tv_nsec;
}

std::optional<BlockedCall> BlockedCall::Of(pid_t pid, pid_t tid) {
  const std::vector<std::string> words = absl::StrSplit(ReadTaskFile(pid, tid, "syscall"), ' ');
  if (words.size() < 3) return std::nullopt;
  const auto number = [&](size_t at) { return strtoull(words[at].c_str(), nullptr, 16); };
  BlockedCall call = {.number = strtol(words[0].c_str(), nullptr, 10),
                      .stack_pointer = number(words.size() - 2),
                      .address = number(words.size() - 1)};
  for (size_t i = 0; i < call.arguments.size() && i + 3 < words.size(); ++i)
    call.arguments[i] = number(i + 1);
  return call;
}

bool BlockedCall::timed() const {
  switch (number) {
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
    case SYS_restart_syscall:
      return true;
    case SYS_futex:
      return arguments[3] != 0;
    case SYS_poll:
      return static_cast<int>(arguments[2]) >= 0;
    case SYS_ppoll:
    case SYS_rt_sigtimedwait:
      return arguments[2] != 0;
    case SYS_select:
    case SYS_pselect6:
      return arguments[4] != 0;
    case SYS_epoll_wait:
    case SYS_epoll_pwait:
      return static_cast<int>(arguments[3]) >= 0;
    default:
      return false;
  }
}

}  // namespace gputrace
