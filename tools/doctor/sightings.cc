#include "tools/doctor/sightings.h"

#include <unistd.h>

#include <map>

#include "tools/read/merge.h"
#include "tools/read/trace.h"
#include "tools/system/proc.h"

namespace gputrace::doctor {
namespace {

// Longer than the monitor takes to give up on NVML.
constexpr uint64_t kPatience = 30'000'000'000;
constexpr useconds_t kPoll = 20'000;

struct Reader {
  void Begin(size_t /*file*/) {}
  void End(size_t /*file*/, const Damage& /*damage*/) {}
  void Handle(const RecordPlace&, const auto& /*record*/) {}
  void Handle(const RecordPlace&, const format::NoMonitor&) { seen.absent = true; }
  void Handle(const RecordPlace&, const format::Sample&) { seen.sampled = true; }
  void Handle(const RecordPlace&, const format::MonitorEnd&) { seen.ended = true; }
  void Handle(const RecordPlace&, const format::NvmlTrouble& trouble) {
    seen.nvml_error = trouble.error;
  }
  void Handle(const RecordPlace&, const format::GpuDevice& device) { used = device.uuid.bytes; }
  void Handle(const RecordPlace&, const format::GpuCard& card) {
    cards[std::string(card.uuid.bytes)] = {card.capacity, card.free_bytes};
  }

  Sightings seen;
  std::string used;
  std::map<std::string, Sightings::Card> cards;
};

Sightings Read(const std::filesystem::path& run) {
  const auto trace = OpenTrace({run.string()});
  if (!trace.ok()) return {.absent = true};
  Reader reader;
  Merge(trace->files, reader).Run();
  if (reader.cards.contains(reader.used)) reader.seen.card = reader.cards[reader.used];
  return reader.seen;
}

}  // namespace

Sightings AwaitSightings(const std::filesystem::path& run,
                         const std::function<bool(const Sightings&)>& enough) {
  for (const uint64_t deadline = MonotonicNow() + kPatience;; usleep(kPoll)) {
    const Sightings seen = Read(run);
    if (seen.absent || enough(seen) || MonotonicNow() > deadline) return seen;
  }
}

}  // namespace gputrace::doctor
