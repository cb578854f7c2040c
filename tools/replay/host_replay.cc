#include "tools/replay/host_replay.h"

#include "tools/ledger/live_holdings.h"
#include "tools/read/checkpoint.h"
#include "tools/replay/stretch.h"
#include "trace_format/limited.h"
#include "trace_format/names.h"

namespace gputrace {
namespace {

using How = Ending::How;

// A fork that failed, or whose child is not traced, leaves its entry behind.
constexpr size_t kForksKept = 256;
constexpr size_t kThreadStartsKept = 16;

}  // namespace

void HostReplay::Update(std::span<const TraceFile> files, bool last) {
  last_pass_ = last;
  std::map<std::pair<uint64_t, uint32_t>, uint64_t> latest_starts;
  for (const TraceFile& file : files)
    latest_starts[{file.header.pid_namespace, file.header.pid}] = file.header.start_time;
  for (const TraceFile& file : files) {
    const auto [known, added] = files_.try_emplace(IdentityOf(file.header), readers_.size());
    if (added) {
      readers_.emplace_back(file);
      writers_.emplace_back();
    }
    SegmentReader& reader = readers_[known->second];
    Writer& writer = writers_[known->second];
    if (reader.closed()) continue;
    format::FileHeader header = file.header;
    writer.drained = false;
    if (IsAllFolded(file) ||
        latest_starts[{header.pid_namespace, header.pid}] != header.start_time) {
      writer.running = false;
    } else if (!last) {
      writer.running = IsRunning(file);
    }
    // Its last words may have come since the header was read.
    if (!last && writer.running == false && !IsAllFolded(file) && file.stored == nullptr)
      header = ReadHeader(file.path).value_or(header);
    reader.Update(header);
    if (writer.process) NoteLosses(header, ledger_.processes[*writer.process]);
  }
}

bool HostReplay::LacksBytes() {
  return std::ranges::any_of(readers_, [](SegmentReader& reader) {
    return reader.damage().damaged_bytes + reader.damage().torn_bytes != 0;
  });
}

std::optional<bool> HostReplay::IsRunning(const TraceFile& file) const {
  if (!options_.is_running) return std::nullopt;
  return file.packed ? file.running : options_.is_running(file.header);
}

std::optional<ProcessId> HostReplay::ProcessOf(const format::FileHeader& header) const {
  const auto file = files_.find(IdentityOf(header));
  return file != files_.end() ? writers_[file->second].process : std::nullopt;
}

HostReplay::Place& HostReplay::PlaceOf(const format::FileHeader& header) {
  return PlaceOf(std::pair(header.pid_namespace, std::string(format::HostOf(header))));
}

HostReplay::Place& HostReplay::PlaceOf(const std::pair<uint64_t, std::string>& id) {
  auto found = places_.find(id);
  if (found != places_.end()) return found->second;
  Monitoring& monitoring = ledger_.monitors.emplace_back(Monitoring{id.second});
  Place place = {{ledger_, now_}, monitoring, {ledger_, now_, ledger_.monitors.size() - 1}};
  return places_.emplace(id, std::move(place)).first->second;
}

Image* HostReplay::ImageOf(std::optional<ProcessId> id) const {
  const auto found = id ? images_.find(*id) : images_.end();
  return found != images_.end() ? found->second.image.get() : nullptr;
}

void HostReplay::Begin(size_t file) {
  const format::FileHeader& header = readers_[file].file().header;
  if (writers_[file].place != nullptr || !Reach(header.start_time)) return;
  Place& place = PlaceOf(header);
  writers_[file].place = &place;
  const FoldedPart* folded = readers_[file].file().folded.get();
  const bool in_state = folded != nullptr && folded->in_state;
  if (header.writer == format::Writer::kMonitor && !in_state) {
    place.monitoring.started = true;
    place.monitoring.finished = false;
  } else if (header.writer != format::Writer::kMonitor &&
             header.writer != format::Writer::kCheckpoint) {
    BeginImage(file);
    // A sound state would have begun it.
    if (in_state) ++ledger_.processes.back().damaged_bytes;
  }
}

Image& HostReplay::AddImage(size_t file) {
  Writer& writer = writers_[file];
  LiveImage& live = images_[*writer.process] = {
      file,
      std::make_unique<Image>(Context{ledger_, segments_, now_, *writer.process, first_process_},
                              sockets_, cards_)};
  live.image->marks().set_detail(options_.mark_detail);
  live.image->marks().set_first_failure(first_failure_);
  return *(writer.image = live.image.get());
}

void HostReplay::BeginImage(size_t file) {
  const format::FileHeader& header = readers_[file].file().header;
  Writer& writer = writers_[file];
  const Family::Birth birth = writer.place->family.Begin(header);
  writer.process = birth.process;
  writer.place->memory.Begin(birth.process, header.fork_pid != 0, birth.replaced);
  Image& image = AddImage(file);
  image.process().turnover.Add(now_, 0);

  if (Image* old = ImageOf(birth.replaced);
      old && ledger_.processes[*birth.replaced].stop != format::Stop::kTruncated)
    image.fds().Expect(old->fds().fds());
  if (auto fork = forks_.extract({header.fork_start_time, header.fork_pid, header.fork_number})) {
    image.fds().Expect(std::move(fork.mapped().fds));
    image.address_space().Inherit(fork.mapped().mappings);
    image.process().threads_at_fork = std::move(fork.mapped().threads);
  }
  if (const auto parent = ledger_.processes[birth.process].parent; parent && header.fork_pid != 0)
    image.heap().Inherit(ledger_.processes[*parent].heap);
  for (const auto& old : {birth.replaced, birth.outlived}) FinishIfDone(old);
}

void HostReplay::Fork(size_t file, uint64_t number) {
  const format::FileHeader& header = readers_[file].file().header;
  Image& image = *writers_[file].image;
  ForkPoint& fork = forks_[{header.start_time, header.pid, number}] = {
      now_, image.fds().fds(), image.address_space().mappings()};
  for (const Holding& threads : LiveHoldings(ledger_, *writers_[file].process, format::kThread)) {
    if (fork.threads.size() < kThreadStartsKept) fork.threads.push_back(threads.stack);
  }
  if (forks_.size() <= kForksKept) return;
  forks_.erase(
      std::ranges::min_element(forks_, {}, [](const auto& fork) { return fork.second.time; }));
}

void HostReplay::End(size_t file) {
  Writer& writer = writers_[file];
  writer.drained = true;
  if (last_pass_ || writer.running == false) Close(file);
  FinishIfDone(writer.process);
}

void HostReplay::Close(size_t file) {
  Writer& writer = writers_[file];
  SegmentReader& reader = readers_[file];
  const Damage& damage = reader.damage();
  reader.Close();
  ledger_.unknown_records += damage.unknown_records;
  if (writer.image == nullptr) {
    damaged_monitor_bytes_ += damage.damaged_bytes + damage.torn_bytes;
    return;
  }
  if (writer.image->uses_nccl()) {
    nccl_sources_.emplace(*writer.process,
                          writer.image->nccl().End(reader.file(), clock_, ledger_.stretch.from));
  }
  writer.image = nullptr;
  Process& process = ledger_.processes[*writer.process];
  process.damaged_bytes += damage.damaged_bytes;
  process.torn_bytes = damage.torn_bytes;
  // Its threads wrote side by side, so what is left of a truncated file is not all up to some time.
  if (process.stop == format::Stop::kTruncated)
    process.damaged_bytes += std::exchange(process.torn_bytes, 0);
  // What the monitor saw and the records lack may be what was lost.
  if (damage.damaged_bytes + damage.torn_bytes != 0) process.untraced_fds = 0;
}

void HostReplay::FinishIfDone(std::optional<ProcessId> id) {
  const auto live = id ? images_.find(*id) : images_.end();
  if (live == images_.end() || !ledger_.processes[*id].ending.over()) return;
  const size_t file = live->second.file;
  const Writer& writer = writers_[file];
  // Of a writer on another machine, only the trace can tell that it is gone.
  if (writer.drained && !writer.running.has_value() && !readers_[file].closed()) Close(file);
  if (writer.image != nullptr) return;
  FinishImage(live->second, true);
  images_.erase(live);
}

void HostReplay::FinishImage(const LiveImage& live, bool let_go) {
  live.image->definitions().AddCallCounts(writers_[live.file].calls);
  live.image->Finish(options_.with_items, let_go);
}

// Of the stretch's start or end. Returns whether the stretch goes on.
bool HostReplay::Cross(Time next) {
  if (next_bound_ == ledger_.stretch.from) BeginStretch();
  cut_short_ = next > ledger_.stretch.to;
  return !cut_short_;
}

void HostReplay::BeginStretch() {
  next_bound_ = ledger_.stretch.to;
  if (ledger_.stretch.from == 0) return;
  segments_.ForgetPeaks();
  for (Writer& writer : writers_) {
    if (writer.process) ForgetPast(ledger_, *writer.process);
    writer.calls.clear();
  }
  for (const auto& [id, live] : images_) live.image->definitions().ForgetCalls();
  dropped_.calls.clear();
  for (const auto& [id, place] : places_) place.memory.ForgetPeaks();
  cards_.ForgetPeaks();
}

void HostReplay::Finish() {
  if (std::exchange(finished_, true)) return;
  if (next_bound_ == ledger_.stretch.from) BeginStretch();
  if (cut_short_) ledger_.end = ledger_.stretch.to;
  for (auto& [id, place] : places_) place.family.Finish();
  for (const auto& [id, live] : images_) {
    Ending& ending = ledger_.processes[id].ending;
    if (ending.traced_on() && cut_short_) {
      ending = {How::kRunning, 0, ledger_.end};
    } else if (const auto running = IsRunning(readers_[live.file].file());
               running && ending.traced_on()) {
      ending.how = *running ? How::kRunning : How::kVanished;
    }
    FinishImage(live, ending.over());
  }
  segments_.Finish(options_.with_items);
  images_.clear();
  AddTo(ledger_.calls, dropped_.calls);
  ledger_.damaged_monitor_bytes += damaged_monitor_bytes_;
  ledger_.folded.processes += dropped_.sums.processes;
  ledger_.folded.failed += dropped_.sums.failed;
  for (const auto& [resource, totals] : dropped_.sums.resources) {
    ledger_.folded.resources[resource].acquired += totals.acquired;
    ledger_.folded.resources[resource].released += totals.released;
  }
  for (const Writer& writer : writers_) {
    if (!writer.process) continue;
    AddTo(ledger_.calls, writer.calls);
    Process& process = ledger_.processes[*writer.process];
    process.ending.exit_lost |= process.ending.how == How::kVanished &&
                                (process.stop_error != 0 || process.torn_bytes != 0);
  }
}

}  // namespace gputrace
