#include "tools/doctor/verdicts.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "spdlog/fmt/fmt.h"
#include "tools/words/wording.h"

namespace gputrace::doctor {
namespace {

using enum Outcome;

// The driver hands out pages of 2 MiB and keeps page tables on the card, for host memory too.
constexpr int64_t kNoise = 8 << 20;
// Its pools grow in steps of this much.
constexpr int64_t kRounding = 32 << 20;
// A neighbour that takes and returns memory within one round spoils it unnoticed.
constexpr int kQuietRoundsToFail = 2;

std::string WithComplaint(const std::string& text, const Reply& reply) {
  return reply.complaint.empty() ? text : fmt::format("{} ({})", text, reply.complaint);
}

const Account& AccountOf(const Ledger& ledger, const Reply& reply, std::string_view resource) {
  static const Account kEmpty;
  for (const Process& process : ledger.processes) {
    const auto found = process.accounts.find(resource);
    if (process.pid == static_cast<uint32_t>(reply.pid) && found != process.accounts.end())
      return found->second;
  }
  return kEmpty;
}

bool IsScriptsStack(std::vector<Frame> frames) {
  std::erase_if(frames, [](const Frame& frame) { return frame.kind != Frame::Kind::kPython; });
  return frames.size() == 2 && frames[0].function == "open_one" && frames[0].line == 3 &&
         frames[1].line == 4;
}

// `readings` has a pair for each round, as routes.h describes.
Check CompareWithCard(const Route& route, int64_t traced, std::istream& readings,
                      const std::string& said) {
  const std::string name(route.name);
  if (route.place == Place::kEither) return {name, kOk, said + "; it takes no room until used"};
  const int64_t expected = route.place == Place::kCard ? traced : 0;
  int quiet_rounds = 0;
  int64_t disagreement = 0;
  for (int64_t taken = 0, left = 0; readings >> taken >> left;) {
    if (std::abs(left) > kNoise) continue;
    const int64_t shown = std::max<int64_t>(taken, 0);
    if (taken >= expected - kNoise && taken <= expected + kRounding + kNoise) {
      return {name, kOk, fmt::format("{}; the card gave {}", said, Bytes(shown))};
    }
    ++quiet_rounds;
    disagreement = shown;
  }
  if (quiet_rounds < kQuietRoundsToFail) {
    return {name, kNotChecked, said + ", but the card's free memory kept moving"};
  }
  return {name, kFailed, fmt::format("{}, but the card gave {}", said, Bytes(disagreement))};
}

}  // namespace

Check Unfinished(std::string name, const Reply& reply) {
  if (reply.kind == Reply::Kind::kSkip) return {std::move(name), kNotChecked, reply.text};
  return {std::move(name), kFailed, WithComplaint(reply.text, reply)};
}

Check JudgeFiles(std::string name, const std::string& where, const Reply& reply,
                 const Ledger& ledger) {
  if (!reply.done()) return Unfinished(std::move(name), reply);
  const uint64_t traced = AccountOf(ledger, reply, format::kFd).acquired;
  if (traced >= kFilesOpened) return {std::move(name), kOk, where};
  return {std::move(name), kFailed,
          WithComplaint(fmt::format("{}: {} of {} opens were traced", where, traced, kFilesOpened),
                        reply)};
}

Check JudgePython(const std::string& python, const Reply& reply, const Ledger& ledger,
                  StackSource& stacks) {
  if (!reply.done()) return Unfinished("python", reply);
  const std::string which = fmt::format("{} ({})", python, reply.text);
  std::string_view reason = "no Python was found in the trace; is it linked statically?";
  // The command may be a script that starts the interpreter.
  for (const Process& process : ledger.processes) {
    const auto fds = process.accounts.find(format::kFd);
    if (process.python_version == 0 || fds == process.accounts.end()) continue;
    reason = process.python_supported ? "its stacks are missing or wrong"
                                      : "this version's stacks cannot be read";
    for (const Tally& tally : fds->second.tallies) {
      if (IsScriptsStack(stacks.FramesOf(tally.stack)))
        return {"python", kOk, which + ": stacks have the right lines"};
    }
  }
  return {"python", kFailed, fmt::format("{}: {}", which, reason)};
}

Check JudgeMonitor(const Sightings& seen) {
  if (seen.sampled) return {"monitor", kOk, "the library started it, and it sees the job"};
  return {"monitor", kFailed,
          seen.absent ? "the library could not start it; use `gputrace run`"
                      : "it took no sample of the job; is /proc mounted?"};
}

Check JudgeNvml(const Sightings& seen) {
  if (seen.card) {
    return {"nvml", kOk,
            fmt::format("the monitor sees this GPU, with {} of {} free",
                        Bytes(seen.card->free_bytes), Bytes(seen.card->capacity))};
  }
  if (!seen.nvml_error) return {"nvml", kFailed, "it lists no card with this GPU's UUID"};
  if (*seen.nvml_error == 0) return {"nvml", kFailed, "it hangs"};
  return {"nvml", kFailed, fmt::format("it returned error {}", *seen.nvml_error)};
}

Check JudgeRoute(const Route& route, const Reply& reply, const Ledger& ledger) {
  const std::string name(route.name);
  if (!reply.done()) return Unfinished(name, reply);
  std::istringstream answer(reply.text);
  bool both_ways = false;
  uint64_t first = 0;
  uint64_t second = 0;
  answer >> both_ways >> first >> second;
  const Account& account = AccountOf(ledger, reply, route.resource);
  const uint64_t traced = account.peak.bytes;
  if (traced != first + second) {
    const char* missed = traced == first    ? ": cuGetProcAddress escapes"
                         : traced == second ? ": dlsym escapes"
                                            : "";
    return {name, kFailed,
            WithComplaint(fmt::format("{} allocated, but {} traced{}", Bytes(first + second),
                                      Bytes(traced), missed),
                          reply)};
  }
  if (account.live.bytes != 0) {
    return {name, kFailed,
            fmt::format("all was freed, but the trace still holds {}", Bytes(account.live.bytes))};
  }
  return CompareWithCard(
      route, static_cast<int64_t>(traced), answer,
      fmt::format("{} traced by dlsym{}", Bytes(traced), both_ways ? " and cuGetProcAddress" : ""));
}

}  // namespace gputrace::doctor
