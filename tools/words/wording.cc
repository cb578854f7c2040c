#include "tools/words/wording.h"

#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <map>

#include "spdlog/fmt/fmt.h"

namespace gputrace {
namespace {

// Three digits at most, and no ".0".
std::string Rounded(double value) {
  std::string text = fmt::format("{:.{}f}", value, value < 99.95 ? 1 : 0);
  if (text.ends_with(".0")) text.resize(text.size() - 2);
  return text;
}

}  // namespace

std::string Count(uint64_t count) {
  std::string text = std::to_string(count);
  for (size_t at = text.size(); at > 3; at -= 3) text.insert(at - 3, ",");
  return text;
}

std::string Plural(std::string_view what) {
  return std::string(what) + (what.ends_with('s') ? "es" : "s");
}

std::string Count(uint64_t count, std::string_view what) {
  return Count(count) + " " + (count == 1 ? std::string(what) : Plural(what));
}

std::string Bytes(uint64_t bytes) {
  if (bytes < 1024) return Count(bytes, "byte");
  static constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1023.5; value /= 1024) ++unit;
  return Rounded(value) + " " + kUnits[unit];
}

std::string Quantity(uint64_t value, bool in_bytes) {
  return in_bytes ? Bytes(value) : Count(value);
}

std::string Duration(Time time) {
  const double seconds = static_cast<double>(time) / kSecond;
  if (seconds < 0.9995) return Rounded(seconds * 1000) + " ms";
  if (seconds < 120) return Rounded(seconds) + " s";
  if (seconds >= 3 * 86'400) return Rounded(seconds / 86'400) + " days";
  return seconds < 7200 ? Rounded(seconds / 60) + " min" : Rounded(seconds / 3600) + " h";
}

std::string Percent(uint64_t part, uint64_t whole) {
  return fmt::format("{:.0f}%",
                     whole == 0 ? 0 : 100 * static_cast<double>(part) / static_cast<double>(whole));
}

std::string CallName(std::string_view call) {
  if (call.starts_with("__") && call.ends_with("_2")) call = call.substr(2, call.size() - 4);
  if (call.ends_with("64")) call.remove_suffix(2);
  return std::string(call);
}

#define NAMED(constant) {constant, #constant}

std::string ErrorName(int error) {
  static const std::map<int, std::string> kNames = {
      NAMED(EMFILE),       NAMED(ENFILE),     NAMED(ENOSPC), NAMED(ENOMEM), NAMED(EAGAIN),
      NAMED(EPIPE),        NAMED(ENOENT),     NAMED(EEXIST), NAMED(EINVAL), NAMED(EPERM),
      NAMED(ECONNREFUSED), NAMED(ECONNRESET), NAMED(EDQUOT)};
  return kNames.contains(error) ? kNames.at(error) : fmt::format("errno {}", error);
}

std::string SignalName(int signal) {
  static const std::map<int, std::string> kNames = {
      NAMED(SIGHUP),  NAMED(SIGINT),  NAMED(SIGQUIT), NAMED(SIGILL),
      NAMED(SIGABRT), NAMED(SIGBUS),  NAMED(SIGFPE),  NAMED(SIGKILL),
      NAMED(SIGSEGV), NAMED(SIGPIPE), NAMED(SIGALRM), NAMED(SIGTERM),
      NAMED(SIGUSR1), NAMED(SIGUSR2), NAMED(SIGXCPU), NAMED(SIGXFSZ)};
  return kNames.contains(signal) ? kNames.at(signal) : fmt::format("signal {}", signal);
}

std::string PythonVersion(uint32_t hex) {
  return hex == 0 ? "" : fmt::format("{}.{}.{}", hex >> 24, hex >> 16 & 255, hex >> 8 & 255);
}

std::string Describe(TensorRole role) {
  if (role == TensorRole::kOptimizer) return "optimizer state";
  if (role == TensorRole::kKept) return "from earlier steps";
  return role == TensorRole::kOther ? "other tensors" : std::string(NameOf(role));
}

std::string Describe(const Raised& raised) {
  std::string text = raised.message.empty() ? raised.type : raised.type + ": " + raised.message;
  if (text.ends_with('.') && !text.ends_with("...")) text.pop_back();
  return text;
}

std::string HowItEnded(int wait_status) {
  return Describe(WIFSIGNALED(wait_status)
                      ? Ending{Ending::How::kSignalled, WTERMSIG(wait_status)}
                      : Ending{Ending::How::kExited, WEXITSTATUS(wait_status)});
}

std::string Describe(const Ending& ending) {
  switch (ending.how) {
    case Ending::How::kRunning:
      return "is still running";
    case Ending::How::kExited:
      return fmt::format("exited with status {}", ending.code);
    case Ending::How::kSignalled:
      return "was killed by " + SignalName(ending.code);
    case Ending::How::kReplaced:
      return ending.exit_lost ? "went on in a new trace file" : "ran another program";
    case Ending::How::kVanished:
      return "ended with no recorded exit";
    case Ending::How::kDisarmed:
      return "was still running when the attach ended";
    case Ending::How::kUnknown:
      break;
  }
  return "has no recorded end";
}

}  // namespace gputrace
