// What each record that a monitor writes does to the tables. A type with no Apply does nothing.
#pragma once

#include "tools/replay/any_of.h"
#include "tools/replay/host_replay.h"
#include "tools/replay/stall_records.h"

namespace gputrace {

class MonitorRecords {
 public:
  MonitorRecords(HostReplay& host, HostReplay::Place& place) : host_(host), place_(place) {}

  // Processes.

  void Apply(const format::Ended& record) { host_.FinishIfDone(place_.family.Ended(record)); }

  void Apply(const format::Disarm&) {
    host_.ForEachImage([&](const Image& image, const HostReplay::Place& place) {
      Process& process = ProcessOf(image.context().process);
      if (&place == &place_ && process.attach && process.ending.traced_on())
        process.ending = {Ending::How::kDisarmed, 0, host_.now()};
    });
  }

  void Apply(const format::Tasks& record) {
    if (Image* image = ImageOf(record.pid)) image->Observe(record);
  }

  void Apply(const format::FdName& record) {
    if (Image* image = ImageOf(record.pid)) image->fds().Name(record);
  }

  void Apply(const format::FdListing& record) {
    Image* image = ImageOf(record.pid);
    if (image == nullptr) return;
    // A listing may straddle an exec, or come after the trace of its process has stopped.
    const Process& process = ProcessOf(image->context().process);
    const bool own = static_cast<uint64_t>(host_.now() - process.start) > record.duration;
    const bool cut = process.stop_error != 0 || process.damaged_bytes + process.torn_bytes != 0;
    if (own && !cut && process.ending.traced_on()) image->Observe(record);
  }

  // Host memory.

  void Apply(const format::Sample& record) {
    const auto id = place_.family.Latest(record.pid);
    if (!id || !ProcessOf(*id).ending.traced_on()) return;
    Ledger& ledger = host_.ledger();
    Process& process = ProcessOf(*id);
    const Time now = host_.now();
    process.ending.time = now;
    const Time before = process.memory.last_sampled;
    if (before != 0 && now >= ledger.stretch.from)
      ledger.longest_sample_interval = std::max(ledger.longest_sample_interval, now - before);
    format::Sample peak = process.peak_memory.value_or(record);
    for (const auto field :
         {&format::Sample::address_space, &format::Sample::resident, &format::Sample::anonymous,
          &format::Sample::shared, &format::Sample::threads}) {
      peak.*field = std::max(peak.*field, record.*field);
    }
    process.peak_memory = peak;
    place_.memory.Observe(*id, record);
  }

  void Apply(const AnyOf<format::Pages, format::MallocArenas, format::Cgroup> auto& record) {
    const auto id = place_.family.Latest(record.pid);
    if (id && !ProcessOf(*id).ending.over()) place_.memory.Observe(*id, record);
  }

  void Apply(const AnyOf<format::HostMemory, format::OomKill, format::ToldToStop> auto& record) {
    place_.memory.Observe(record);
  }

  // Looks.

  void Apply(const AnyOf<format::Look, format::Keeper, format::LineHeld> auto& record) {
    if (const auto id = place_.family.Latest(record.pid))
      ProcessOf(*id).looks.Add(record, host_.now());
  }

  void Apply(const format::Survey& record) {
    if (Image* image = ImageOf(record.pid)) image->gpu().Observe(Survey::Of(record, host_.now()));
  }

  void Apply(const format::CellLine& record) {
    SourceEvidence::Cell& cell = host_.ledger().stacks.sources.cells[std::string(record.file)];
    cell.number = static_cast<uint32_t>(record.cell);
    cell.lines[static_cast<uint32_t>(record.line)] = record.text;
  }

  // Stalls and exceptions.

  void Apply(
      const AnyOf<format::Stall, format::Standing, format::Moved, format::Exception> auto& record) {
    const auto id = place_.family.Latest(record.pid);
    if (id && ProcessOf(*id).ending.traced_on())
      AddRecord(record, host_.now(), host_.ledger().stacks, ProcessOf(*id));
  }

  void Apply(const format::WrittenFile& record) { host_.disks().Observe(record); }

  // GPUs.

  void Apply(const format::GpuUser& record) {
    host_.cards().List(record, place_.family.Latest(record.pid));
  }

  void Apply(const format::GpuCard& record) {
    host_.cards().Observe(place_.monitoring.host, record);
  }
  void Apply(const format::NvmlTrouble& record) { place_.monitoring.nvml_trouble = record.error; }

  // /dev/shm.

  void Apply(const format::ShmSpace& record) {
    host_.segments().Observe(place_.monitoring.host, record);
  }

  void Apply(const format::ShmFile& record) { host_.segments().List(record); }

  void Apply(const format::ShmListing& record) {
    const std::vector<OutsideFiles> outside = host_.segments().EndListing(record);
    host_.ForEachImage(
        [&](Image& image, const auto& /*place*/) { image.Observe(record, outside); });
  }

  // The place.

  void Apply(const format::Surrounding& record) {
    place_.monitoring.surroundings[{record.topic, std::string(record.name)}] = record.value;
  }

  void Apply(const format::MonitorEnd&) { place_.monitoring.finished = true; }

 private:
  Process& ProcessOf(ProcessId id) const { return host_.ledger().processes[id]; }
  Image* ImageOf(uint64_t pid) const { return host_.ImageOf(place_.family.Latest(pid)); }

  HostReplay& host_;
  HostReplay::Place& place_;
};

}  // namespace gputrace
