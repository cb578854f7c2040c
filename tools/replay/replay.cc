#include "tools/replay/replay.h"

#include <map>
#include <memory>

#include "tools/read/checkpoint.h"
#include "tools/read/merge.h"
#include "tools/read/run_clock.h"
#include "tools/replay/family.h"
#include "tools/replay/host_memory.h"
#include "tools/replay/image.h"
#include "tools/replay/nccl_host.h"
#include "tools/replay/restoration.h"
#include "tools/replay/stretch.h"
#include "trace_format/names.h"

namespace gputrace {
namespace {

using How = Ending::How;

// A fork that failed, or whose child is not traced, leaves its entry behind.
constexpr size_t kForksKept = 256;

template <typename Record, typename... Types>
concept OneOf = (std::is_same_v<Record, Types> || ...);

// The files of one host, which replay together: who holds a segment when one process is refused
// depends on what all the others have done by then.
class HostReplay {
 public:
  HostReplay(std::span<const TraceFile> files, RunClock clock, const ReplayOptions& options,
             Ledger& ledger)
      : files_(files), clock_(clock), options_(options), ledger_(ledger), writers_(files.size()) {}

  NcclSources& nccl_sources() { return nccl_.sources(); }

  void Begin(size_t file) {
    const format::FileHeader& header = files_[file].header;
    if (!Advance(header.start_time)) return;
    Writer& writer = writers_[file];
    writer.place = &PlaceOf(header);
    if (header.writer == format::Writer::kCheckpoint) return;
    if (header.writer == format::Writer::kMonitor) {
      writer.place->monitoring.started = true;
      writer.place->monitoring.finished = false;
      return;
    }
    const Family::Birth birth = writer.place->family.Begin(header);
    writer.process = birth.process;
    writer.place->memory.Begin(birth.process, header.fork_pid != 0, birth.replaced);
    auto& image = images_[birth.process];
    image =
        std::make_unique<Image>(Books{ledger_, segments_, now_, birth.process}, sockets_, cards_);
    writer.image = image.get();
    image->marks().set_detail(options_.mark_detail);
    files_of_[birth.process] = file;
    if (Image* old = ImageOf(birth.replaced)) image->fds().Expect(old->fds().fds());
    if (auto fork = forks_.extract({header.fork_start_time, header.fork_pid, header.fork_number})) {
      image->fds().Expect(std::move(fork.mapped().fds));
      image->address_space().Inherit(fork.mapped().mappings);
    }
    if (const auto parent = ProcessOf(writer).parent; parent && header.fork_pid != 0)
      image->heap().Inherit(ledger_.processes[*parent].heap);
    for (const auto& old : {birth.replaced, birth.outlived}) FinishIfDone(old);
  }

  template <typename Record>
  void Handle(const RecordPlace& at, const Record& record) {
    if (!Advance(at.time)) return;
    Writer& writer = writers_[at.file];
    if constexpr (requires { Watch(*writer.place, record); }) {
      if (writer.image == nullptr) return Watch(*writer.place, record);
    }
    if constexpr (requires { Apply(writer, at, record); }) {
      if (writer.image == nullptr) return;
      Ending& ending = ledger_.processes[writer.process].ending;
      if (ending.traced_on()) ending.time = now_;
      Apply(writer, at, record);
      if constexpr (OneOf<Record, format::Acquire, format::Release, format::Shm>)
        nccl_.Observe(at.file, writer.image->definitions(), record);
    }
  }

  // These are no sign of life, so that a job is judged the same without them.
  void Handle(const RecordPlace& at, const format::MarkRecord auto& record) {
    Image* image = writers_[at.file].image;
    if (image != nullptr && Advance(at.time)) image->marks().Add(at.tid, record);
  }

  // A summary is stamped just after the last of what it sums up.
  void Handle(const RecordPlace& at, const format::FoldedRecord auto& record) {
    const Writer& writer = writers_[at.file];
    if (!Advance(at.time - std::min<uint64_t>(at.time, 1)) && writer.image == nullptr) return;
    Restoration(ledger_, segments_, writer.place->memory, writer.image, clock_(at.time))
        .Apply(record);
  }

  void End(size_t file, const Damage& damage) {
    Writer& writer = writers_[file];
    if (options_.watcher != nullptr && writer.image != nullptr)
      options_.watcher->FileEnds(file, *writer.image);
    if (IsCutShort(files_[file])) return;
    ledger_.unknown_records += damage.unknown_records;
    if (writer.image == nullptr) {
      ledger_.damaged_monitor_bytes += damage.damaged_bytes + damage.torn_bytes;
      return;
    }
    nccl_.End(file, writer.process, writer.image->definitions());
    writer.image = nullptr;
    ledger_.processes[writer.process].damaged_bytes += damage.damaged_bytes;
    ledger_.processes[writer.process].torn_bytes = damage.torn_bytes;
    // What the monitor saw and the records lack may be what was lost.
    if (damage.damaged_bytes + damage.torn_bytes != 0) ProcessOf(writer).untraced_fds = 0;
    FinishIfDone(writer.process);
  }

  void Finish() {
    for (auto& [id, image] : images_) {
      if (options_.watcher != nullptr) options_.watcher->BooksClose(files_of_[id], *image, false);
    }
    if (next_bound_ == ledger_.stretch.from) BeginStretch();
    if (cut_short_) ledger_.end = ledger_.stretch.to;
    for (auto& [id, place] : places_) place.family.Finish();
    for (auto& [id, image] : images_) {
      Ending& ending = ledger_.processes[id].ending;
      if (cut_short_ && ending.traced_on()) ending = {How::kRunning, 0, ledger_.end};
      const TraceFile& file = files_[files_of_[id]];
      const bool ask = !cut_short_ && ending.traced_on() && options_.is_running;
      const auto running = ask && !file.packed ? options_.is_running(file.header) : file.running;
      if (ask && running) {
        ending.how = *running ? How::kRunning : How::kVanished;
      }
      image->Finish(options_.with_items, ending.over());
    }
    segments_.Finish(options_.with_items);
  }

 private:
  struct Place {
    Family family;
    Monitoring& monitoring;
    HostMemoryBooks memory;
  };

  struct Writer {
    Place* place = nullptr;
    ProcessId process = 0;
    Image* image = nullptr;  // Null for a monitor, and once the file has ended.
  };

  struct ForkPoint {
    Time time;
    FdTable::Fds fds;
    AddressSpace::Mappings mappings;
  };

  // False once the stretch is over.
  bool Advance(uint64_t time) {
    const Time next = std::max(now_, clock_(time));
    if (next >= next_bound_) [[unlikely]] {
      if (next_bound_ == ledger_.stretch.from) BeginStretch();
      cut_short_ = next > ledger_.stretch.to;
      if (cut_short_) return false;
    }
    now_ = next;
    ledger_.end = std::max(ledger_.end, now_);
    return true;
  }

  void BeginStretch() {
    next_bound_ = ledger_.stretch.to;
    if (ledger_.stretch.from == 0) return;
    for (ProcessId id = first_process_; id < ledger_.processes.size(); ++id)
      ForgetPast(ledger_.processes[id], ledger_.stretch.from);
    for (auto& [id, image] : images_) image->definitions().ForgetCalls();
    ledger_.calls = std::move(calls_of_earlier_hosts_);
    for (const auto& [id, place] : places_) place.memory.ForgetPeaks();
    cards_.ForgetPeaks();
    segments_.ForgetPeaks();
  }

  Place& PlaceOf(const format::FileHeader& header) {
    const std::pair id(header.pid_namespace, std::string(format::HostOf(header)));
    auto found = places_.find(id);
    if (found != places_.end()) return found->second;
    Monitoring& monitoring =
        ledger_.monitors.emplace_back(Monitoring{std::string(format::HostOf(header))});
    Place place = {{ledger_, now_}, monitoring, {ledger_, now_, ledger_.monitors.size() - 1}};
    return places_.emplace(id, std::move(place)).first->second;
  }

  Image* ImageOf(std::optional<ProcessId> id) {
    const auto found = id ? images_.find(*id) : images_.end();
    return found != images_.end() ? found->second.get() : nullptr;
  }

  // A killed process's file stops long before it lets go of what it holds.
  void FinishIfDone(std::optional<ProcessId> id) {
    Image* image = ImageOf(id);
    if (image == nullptr || writers_[files_of_[*id]].image != nullptr ||
        !ledger_.processes[*id].ending.over()) {
      return;
    }
    if (options_.watcher != nullptr) options_.watcher->BooksClose(files_of_[*id], *image, true);
    image->Finish(options_.with_items, true);
    images_.erase(*id);
    files_of_.erase(*id);
  }

  Process& ProcessOf(const Writer& writer) { return ledger_.processes[writer.process]; }

  CallInfo& Counted(Writer& writer, uint64_t call) {
    CallInfo& info = writer.image->definitions().Call(call);
    ++info.others;
    return info;
  }

  // The records of a process.

  template <OneOf<format::Call, format::Module, format::Code, format::Frames, format::Stack,
                  format::Python, format::Export>
                Record>
  void Apply(Writer& writer, const RecordPlace&, const Record& record) {
    writer.image->definitions().Add(record);
  }

  template <OneOf<format::Shm, format::ShmSpace, format::Usage> Record>
  void Apply(Writer& writer, const RecordPlace&, const Record& record) {
    writer.image->Observe(record);
  }

  void Apply(Writer& writer, const RecordPlace& at, const format::Acquire& record) {
    writer.image->Acquire(at.tid, record);
  }

  void Apply(Writer& writer, const RecordPlace& at, const format::Release& record) {
    writer.image->Release(at.tid, record);
  }

  void Apply(Writer& writer, const RecordPlace& at, const format::Refuse& record) {
    writer.image->Refuse(at.tid, record);
  }

  void Apply(Writer& writer, const RecordPlace&, const format::Recover& record) {
    writer.image->Recover(record);
  }

  void Apply(Writer& writer, const RecordPlace&, const format::Inherit& record) {
    writer.image->fds().Inherit(record);
  }

  void Apply(Writer& writer, const RecordPlace&, const format::ShmRename& record) {
    Counted(writer, record.call);
    segments_.Rename(writer.process, record);
  }

  void Apply(Writer& writer, const RecordPlace&, const format::Bind& record) {
    Counted(writer, record.call);
    sockets_[std::string(record.name.text)] = writer.process;
  }

  void Apply(Writer& writer, const RecordPlace&, const format::Process& record) {
    writer.place->family.Describe(writer.process, record);
  }

  void Apply(Writer& writer, const RecordPlace&, const format::Limits& record) {
    if (ProcessOf(writer).first_limits.fds == 0) ProcessOf(writer).first_limits = record;
    ProcessOf(writer).limits = record;
  }

  void Apply(Writer& writer, const RecordPlace& at, const format::Fork& record) {
    const format::FileHeader& header = files_[at.file].header;
    forks_[{header.start_time, header.pid, record.number}] = {
        now_, writer.image->fds().fds(), writer.image->address_space().mappings()};
    if (forks_.size() > kForksKept) {
      forks_.erase(
          std::ranges::min_element(forks_, {}, [](const auto& fork) { return fork.second.time; }));
    }
  }

  void Apply(Writer& writer, const RecordPlace&, const format::Spawn& record) {
    Counted(writer, record.call);
    writer.place->family.Spawned({writer.process, writer.image->definitions().Stack(record.stack)},
                                 record);
  }

  void Apply(Writer& writer, const RecordPlace&, const format::Exec& record) {
    CallInfo& call = writer.image->definitions().Call(record.call);
    ++(record.error == 0 ? call.others : call.failures);
    writer.place->family.Exec(writer.process, record);
  }

  void Apply(Writer& writer, const RecordPlace&, const format::Teardown&) {
    ProcessOf(writer).teardown = now_;
  }

  void Apply(Writer& writer, const RecordPlace&, const format::Exit& record) {
    Counted(writer, record.call);
    ProcessOf(writer).ending = {How::kExited, static_cast<int>(record.status), now_};
  }

  void Apply(Writer& writer, const RecordPlace&, const format::Ended& record) {
    Counted(writer, record.call);
    Watch(*writer.place, record);
  }

  static void Apply(Writer& writer, const RecordPlace&, const format::NoMonitor& record) {
    writer.place->monitoring.absence = record.reason;
  }

  template <OneOf<format::GpuDevice, format::GpuSpace, format::GpuPool> Record>
  void Apply(Writer& writer, const RecordPlace&, const Record& record) {
    writer.image->gpu().Observe(record);
  }

  template <OneOf<format::HeapSampler, format::HeapLevel, format::HeapKept> Record>
  void Apply(Writer& writer, const RecordPlace&, const Record& record) {
    writer.image->heap().Observe(record);
  }

  void Apply(Writer&, const RecordPlace& at, const format::NcclRecord auto& record) {
    nccl_.Add(at, record);
  }

  static void Apply(Writer& writer, const RecordPlace&, const format::Passed& record) {
    if (record.error != 0) ++writer.image->definitions().Call(record.call).failures;
    ++writer.image->definitions().Call(record.call).others;
  }

  void Apply(Writer& writer, const RecordPlace&, const format::Attach& record) {
    ProcessOf(writer).attach = record;
    ProcessOf(writer).began_mid_life = record.way != format::AttachWay::kFollowed;
  }

  void Apply(Writer& writer, const RecordPlace&, const format::Disarm&) {
    Ending& ending = ProcessOf(writer).ending;
    if (ending.traced_on()) ending.how = How::kDisarmed;
  }

  static void Apply(Writer& writer, const RecordPlace&, const format::InheritMapping& record) {
    if (record.start % 4096 != 0 || record.start + record.size <= record.start) return;
    AddressSpace& space = writer.image->address_space();
    space.Unmap(0, {.key = {record.start}, .size = record.size});
    space.Inherit({{record.start,
                    {.end = record.start + record.size,
                     .traits = record.traits,
                     .name = std::string(record.name),
                     .segment = {record.device, record.inode}}}});
  }

  // The records of a monitor.

  void Watch(Place& place, const format::Disarm&) {
    for (const auto& [id, file] : files_of_) {
      Process& process = ledger_.processes[id];
      if (writers_[file].place == &place && process.attach && process.ending.traced_on())
        process.ending = {How::kDisarmed, 0, now_};
    }
  }

  void Watch(Place& place, const format::GpuUser& record) {
    cards_.List(record, place.family.Latest(record.pid));
  }

  void Watch(Place& place, const format::GpuCard& record) {
    cards_.Observe(place.monitoring.host, record);
  }

  static void Watch(Place& place, const format::NvmlTrouble& record) {
    place.monitoring.nvml_trouble = record.error;
  }

  void Watch(Place& place, const format::Ended& record) {
    FinishIfDone(place.family.Ended(record));
  }

  void Watch(Place& place, const format::Sample& record) {
    const auto id = place.family.Latest(record.pid);
    if (!id || !ledger_.processes[*id].ending.traced_on()) return;
    Process& process = ledger_.processes[*id];
    process.ending.time = now_;
    const Time before = process.memory.last_sampled;
    if (before != 0 && now_ >= ledger_.stretch.from)
      ledger_.longest_sample_interval = std::max(ledger_.longest_sample_interval, now_ - before);
    format::Sample peak = process.peak_memory.value_or(record);
    for (const auto field :
         {&format::Sample::address_space, &format::Sample::resident, &format::Sample::anonymous,
          &format::Sample::shared, &format::Sample::threads}) {
      peak.*field = std::max(peak.*field, record.*field);
    }
    process.peak_memory = peak;
    place.memory.Observe(*id, record);
  }

  template <OneOf<format::Pages, format::MallocArenas, format::Cgroup> Record>
  void Watch(Place& place, const Record& record) {
    const auto id = place.family.Latest(record.pid);
    if (id && !ledger_.processes[*id].ending.over()) place.memory.Observe(*id, record);
  }

  template <OneOf<format::HostMemory, format::OomKill, format::ToldToStop> Record>
  static void Watch(Place& place, const Record& record) {
    place.memory.Observe(record);
  }

  void Watch(Place& place, const format::Tasks& record) {
    if (Image* image = ImageOf(place.family.Latest(record.pid))) image->Observe(record);
  }

  void Watch(Place& place, const format::FdName& record) {
    if (Image* image = ImageOf(place.family.Latest(record.pid))) image->fds().Name(record);
  }

  void Watch(Place& place, const format::FdListing& record) {
    const auto id = place.family.Latest(record.pid);
    Image* image = ImageOf(id);
    if (image == nullptr) return;
    // A listing may straddle an exec, or come after the trace of its process has stopped.
    const Process& process = ledger_.processes[*id];
    const bool own = static_cast<uint64_t>(now_ - process.start) > record.duration;
    const bool cut = process.stop_error != 0 || process.damaged_bytes + process.torn_bytes != 0;
    if (own && !cut && process.ending.traced_on()) image->Observe(record);
  }

  void Watch(Place& place, const format::ShmSpace& record) {
    segments_.Observe(place.monitoring.host, record);
  }

  void Watch(Place&, const format::ShmFile& record) { segments_.List(record); }

  void Watch(Place&, const format::ShmListing& record) {
    const std::vector<OutsideFiles> outside = segments_.EndListing(record);
    for (auto& [id, image] : images_) image->Observe(record, outside);
  }

  static void Watch(Place& place, const format::Surrounding& record) {
    place.monitoring.surroundings[{record.topic, std::string(record.name)}] = record.value;
  }

  static void Watch(Place& place, const format::MonitorEnd&) { place.monitoring.finished = true; }

  std::span<const TraceFile> files_;
  RunClock clock_;
  const ReplayOptions& options_;
  Ledger& ledger_;
  Time now_ = 0;
  Time next_bound_ = ledger_.stretch.from;
  bool cut_short_ = false;
  ProcessId first_process_ = ledger_.processes.size();
  std::map<std::string, CallCount> calls_of_earlier_hosts_ = ledger_.calls;
  Segments segments_{ledger_, now_};
  SocketOwners sockets_;
  Cards cards_{ledger_, now_};
  NcclHost nccl_{files_, clock_, ledger_};
  std::vector<Writer> writers_;
  std::map<std::pair<uint64_t, std::string>, Place> places_;  // By pid namespace and host.
  std::map<ProcessId, std::unique_ptr<Image>> images_;
  std::map<ProcessId, size_t> files_of_;
  std::map<std::tuple<uint64_t, uint64_t, uint64_t>, ForkPoint> forks_;
};

Ledger ReplayOnce(const Trace& trace, const ReplayOptions& options) {
  Ledger ledger;
  NcclSources nccl_sources;
  ledger.stretch = options.stretch;
  NoteFolded(trace, ledger);
  ForEachClock(trace.files, [&](std::span<const TraceFile> files) {
    HostReplay host(files, RunClock(trace, files[0].header), options, ledger);
    Merge(files, host).Run();
    host.Finish();
    nccl_sources.merge(host.nccl_sources());
  });
  JoinNccl(nccl_sources, ledger);
  ForgetEarlierFailures(ledger);
  return ledger;
}

}  // namespace

Ledger Replay(const Trace& trace, const ReplayOptions& options) {
  constexpr int kMostTries = 16;
  Ledger ledger = ReplayOnce(trace, options);
  std::optional<Trace> again;
  for (int tries = 1; tries < kMostTries && options.watcher == nullptr; ++tries) {
    if (!LacksBytes(ledger) || !(again = ReopenIfFolded(again ? *again : trace))) break;
    ledger = ReplayOnce(*again, options);
  }
  return ledger;
}

}  // namespace gputrace
