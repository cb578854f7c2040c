#include "tools/diagnose/host/host_retention.h"

#include <algorithm>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/advice.h"
#include "tools/diagnose/host/host_memory.h"
#include "tools/ledger/less.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// Every training step leaves freed memory behind for the next. It is waste once this much, and half
// of the process, has not been needed again for the last third of its life.
constexpr uint64_t kLeastRetained = 256 << 20;
constexpr Time kIdleShareOfLife = 3;
constexpr Time kLeastIdleTime = 2 * kSecond;

// Which block lay where is not known, so the lines share the blame as they shared the freeing.
void AccuseOfFreeing(const Blame& blame, const MemoryHistory& history, uint64_t retained,
                     Finding& finding) {
  std::vector<Holding> holdings = history.FreedInArenas();
  std::erase_if(holdings, [&](const Holding& at) { return blame.OriginOf(at.stack).importing; });
  if (holdings.empty()) return;
  double freed = 0;
  for (const Holding& holding : holdings) freed += static_cast<double>(holding.amount.bytes);
  const double scale = std::min(static_cast<double>(retained) / freed, 1.0);
  for (Holding& holding : holdings) {
    for (uint64_t* figure : {&holding.amount.count, &holding.amount.bytes})
      *figure = static_cast<uint64_t>(scale * static_cast<double>(*figure));
  }
  std::vector<Holder> holders = blame.Holders(resources::kHeap, holdings, Order::kByBytes);
  if (holders.empty()) return;
  finding.evidence.push_back(
      {fmt::format("{} of all that was freed had come from",
                   Percent(holders[0].amount.bytes, static_cast<uint64_t>(scale * freed))),
       holders[0].site});
  blame.Accuse(finding, std::move(holders));
}

std::string RetentionCure(const Process& process) {
  const auto has = [&](const char* name) { return !VariableAtStart(process, name).empty(); };
  const std::string& allocator = process.heap.allocator;
  if (allocator.find("jemalloc") != std::string::npos) {
    const bool purging =
        VariableAtStart(process, "MALLOC_CONF").find("background_thread:true") != std::string::npos;
    return purging ? "Lower dirty_decay_ms in MALLOC_CONF: at 0, freed pages go back at once."
                   : "Set MALLOC_CONF=background_thread:true,dirty_decay_ms:1000 before the job "
                     "starts.";
  }
  if (allocator.find("tcmalloc") != std::string::npos) {
    return has("TCMALLOC_RELEASE_RATE") ? "Raise TCMALLOC_RELEASE_RATE, or call "
                                          "MallocExtension_ReleaseFreeMemory() now and then."
                                        : "Set TCMALLOC_RELEASE_RATE=10 before the job starts.";
  }
  std::string cure = "Call ctypes.CDLL(None).malloc_trim(0) now and then";
  cure += has("MALLOC_MMAP_THRESHOLD_") ? "."
                                        : ", or start the job with MALLOC_MMAP_THRESHOLD_=32768 so "
                                          "that larger blocks go back at once.";
  return HasFewArenas(process) ? cure
                               : cure + " With many threads, start it with MALLOC_ARENA_MAX=2.";
}

}  // namespace

void ExplainRetention(const Blame& blame, const MemoryHistory& history, uint64_t retained,
                      Time time, Finding& finding) {
  const Heap& heap = blame.process(history.id()).heap;
  finding.evidence.push_back({fmt::format(
      "The program has freed it, so it is no leak: about {} of heap is in use. malloc keeps the "
      "gaps between blocks that live on.",
      Bytes(heap.in_use.At(time)))});
  AccuseOfFreeing(blame, history, retained, finding);
  blame.Involve(finding, history.id());
  finding.advice = {RetentionCure(blame.process(history.id()))};
}

std::optional<Finding> DiagnoseIdleArenas(const Blame& blame, const MemoryHistory& history) {
  const Process& process = blame.process(history.id());
  const std::vector<Series::Point>& samples = process.memory.anonymous.points();
  const Time end = samples.back().time;
  const Time from = end - std::max((end - process.start) / kIdleShareOfLife, kLeastIdleTime);
  const HostSplit last = history.At(end);
  const Series& in_use = process.heap.in_use;
  uint64_t idle = std::min(history.At(from).retained,
                           Less(last.retained, Less(in_use.High(from, end), in_use.At(end))));
  for (const Series::Point& sample : samples) {
    if (sample.time >= from && idle >= kLeastRetained)
      idle = std::min(idle, history.At(sample.time).retained);
  }
  if (idle < std::max(kLeastRetained, last.total() / 2)) return std::nullopt;
  Finding finding = {
      .cause = &causes::kMallocRetained,
      .severity = Severity::kWarning,
      .summary = fmt::format("Host memory is not given back: malloc keeps {} that was freed ({})",
                             Bytes(idle), blame.Who(history.id())),
      .time = from};
  ExplainRetention(blame, history, idle, end, finding);
  finding.split = PartsOf(last);
  finding.evidence.push_back(
      {fmt::format("That is {} of the process's {}, and it lay unused for the last {} at least.",
                   Percent(idle, last.total()), Bytes(last.total()), Duration(end - from))});
  return finding;
}

}  // namespace gputrace
