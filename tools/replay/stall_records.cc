#include "tools/replay/stall_records.h"

#include "tools/ledger/numbers.h"
#include "tools/ledger/spelled_stack.h"

namespace gputrace {
namespace {

// A reading has far fewer unlike threads, so more are damage.
constexpr size_t kMostStandings = 1024;

std::vector<uint32_t> IdsIn(std::string_view bytes) {
  std::vector<uint32_t> ids;
  while (!bytes.empty()) ids.push_back(static_cast<uint32_t>(TakeNumber(bytes)));
  return ids;
}

}  // namespace

void AddRecord(const format::Stall& record, Time now, StackTable& /*stacks*/, Process& process) {
  process.stalls.Add({.since = std::max(Ago(now, record.age), process.start),
                      .seen = now,
                      .moving = record.age == 0,
                      .listens = record.listens != 0,
                      .gap = std::string(record.gap)});
}

void AddRecord(const format::Standing& record, Time now, StackTable& stacks, Process& process) {
  Stalls& stalls = process.stalls;
  Stall* stall = stalls.glimpse && stalls.glimpse->seen == now ? &*stalls.glimpse
                 : !stalls.latest.empty() && stalls.latest.back().seen == now
                     ? &stalls.latest.back()
                     : nullptr;
  if (stall == nullptr || record.threads.bytes.empty() || stall->threads.size() >= kMostStandings)
    return;
  const SpelledStack stack = {std::string(record.names), std::string(record.python.bytes),
                              std::string(record.native.bytes)};
  stall->threads.push_back(
      {.ids = IdsIn(record.threads.bytes),
       .name = std::string(record.name),
       .wait = record.wait <= format::Wait::kFileLock ? record.wait : format::Wait::kUnknown,
       .timed = record.timed != 0,
       .still = now - Ago(now, record.still),
       .busy = record.busy != 0,
       .holder = static_cast<uint32_t>(record.holder),
       .peers = IdsIn(record.peers.bytes),
       .object = std::string(record.object),
       .stack = stack.AddTo(stacks, process.libraries, process.directory)});
}

void AddRecord(const format::Moved& record, Time now, StackTable& stacks, Process& process) {
  process.stalls.End(Ago(now, record.age), stacks);
}

void AddRecord(const format::Exception& record, Time now, StackTable& stacks, Process& process) {
  std::optional<Raised>& last =
      record.thread == process.pid ? process.exception : process.thread_exception;
  // What is printed on the way out, as by an exit handler, follows from it. And the same one is
  // read again as the interpreter ends.
  if (last && last->uncaught) return;
  const SpelledStack stack = {std::string(record.names), std::string(record.python.bytes)};
  last = {now,
          static_cast<uint32_t>(record.thread),
          record.uncaught != 0,
          record.chained != 0,
          std::string(record.type),
          std::string(record.message),
          stack.AddTo(stacks, {}, process.directory)};
}

}  // namespace gputrace
