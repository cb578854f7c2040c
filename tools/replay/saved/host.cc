// How a host's replay saves itself, and goes on from that.
#include "tools/read/pack_layout.h"
#include "tools/replay/host_replay.h"
#include "tools/replay/stretch.h"

namespace gputrace {

// Returns the file of each. One whose file is not read, or begins after the stretch, is not loaded.
std::map<ProcessId, size_t> HostReplay::DeclareProcesses(Archive& a) {
  std::map<ProcessId, size_t> files;
  for (size_t file = 0; file < writers_.size() && !a.loading(); ++file) {
    if (writers_[file].process && !writers_[file].dropped) files[*writers_[file].process] = file;
  }
  a.Keys(files, [&](ProcessId id) {
    FileIdentity identity = IdentityOf(readers_[a.loading() ? 0 : files[id]].file().header);
    a(std::get<1>(identity), std::get<2>(identity));
    if (a.loading()) {
      const auto file = files_.find(identity);
      if (file == files_.end() || writers_[file->second].place != nullptr) return;
      const format::FileHeader& header = readers_[file->second].file().header;
      if (clock_(header.start_time) > a.until()) return;
      id = static_cast<ProcessId>(ledger_.processes.size());
      ledger_.processes.emplace_back();
      writers_[file->second].place = &PlaceOf(header);
      writers_[file->second].process = id;
      files[id] = file->second;
    }
    a.Declare(Archive::kProcesses, id);
  });
  return files;
}

void HostReplay::TransferWriter(Archive& a, size_t file) {
  Writer& writer = writers_[file];
  const ProcessId id = *writer.process;
  Image* image = ImageOf(id);
  if (image != nullptr && !last_pass_) image->marks().ThinAll();
  bool finished = image == nullptr;
  bool with_nccl = ledger_.nccl != nullptr && ledger_.nccl->logs.contains(id);
  a(finished, with_nccl, writer.calls,
    [&](Archive&) { TransferProcess(a, ledger_, id, finished); });
  if (with_nccl) a(NcclLogOf(ledger_, id));
  if (a.loading()) FitLoaded(file, finished, a.now());
  if (!finished) a(image != nullptr ? *image : AddImage(file));
  Process& p = ledger_.processes[id];
  a(p.looks.all, p.training, p.stalls, Perhaps(p.last_gpu_work), StackRef(p.threads_at_fork),
    p.exception, p.thread_exception, p.crash);
  if (a.loading() && IsAllFolded(readers_[file].file())) writer.image = nullptr;
}

// To what this replay knows and is asked, which the one that saved it at `saved` did not.
void HostReplay::FitLoaded(size_t file, bool finished, Time saved) {
  Writer& writer = writers_[file];
  Process& process = ledger_.processes[*writer.process];
  NoteLosses(readers_[file].file().header, process);
  if (!options_.with_items) process.items_at_end.clear();
  const Stretch stretch = ledger_.stretch;
  if (!stretch.Divides(saved)) return;
  if (!finished || process.ending.time >= stretch.from) return Narrow(process, stretch);
  ForgetPast(ledger_, *writer.process);
  writer.calls.clear();
}

// Each part comes after those that it refers to.
void HostReplay::Transfer(Archive& a) {
  const auto each_place = [&](auto transfer) {
    const auto by_id = [&](std::pair<uint64_t, std::string>& id) {
      a(id);
      transfer(PlaceOf(id));
    };
    a.Keys(places_, by_id, [](const auto& entry) { return entry.second.memory.place(); });
  };
  each_place([&](Place& place) { a.Declare(Archive::kPlaces, place.memory.place()); });
  std::map<ProcessId, size_t> files = DeclareProcesses(a);
  a(cards_);
  a.Each(ledger_.failures, [&](Failure& failure) {
    a.Require(a.loading() || files.contains(failure.process));
    a(failure);
  });
  a.Keys(std::map(files), [&](ProcessId id) {
    a(ProcessRef(id));
    if (a.Require(files.contains(id))) TransferWriter(a, files.extract(id).mapped());
  });
  a(segments_);
  each_place(
      [&](Place& place) { a(place.monitoring, place.family, place.memory, place.verbatim); });
  a.Each(sockets_,
         [&](std::string& name, auto& owner) { a(name, ProcessRef(owner.first), owner.second); });
  // A fork whose child has not begun by now has failed, or its child is not traced.
  a.Each(forks_, [&](auto& key, ForkPoint& fork) {
    a(key, fork.time);
    if (a.RequireRecent(fork.time)) a(fork.fds, fork.mappings, StackRef(fork.threads));
  });
  a(Summed(damaged_monitor_bytes_), Greatest(ledger_.longest_sample_interval),
    Summed(dropped_.sums.processes), Summed(dropped_.sums.failed));
  a.Keys(dropped_.calls, [&](std::string& function) {
    a(function);
    a(dropped_.calls[function]);
  });
  a.Keys(dropped_.sums.resources, [&](std::string& resource) {
    a(resource);
    Folded::Totals& totals = dropped_.sums.resources[resource];
    a(Summed(totals.acquired), Summed(totals.released));
  });
  a(ledger_.stacks.sources.cells, disks_);
}

std::vector<TraceFile> HostReplay::Save() {
  const uint64_t end = clock_.OfHost(now_);
  std::vector<TraceFile> files;
  uint32_t folds = 1;
  for (size_t file = 0; file < readers_.size(); ++file) {
    SegmentReader& reader = readers_[file];
    const Writer& writer = writers_[file];
    if (reader.file().header.writer == format::Writer::kCheckpoint) {
      folds = reader.file().header.fork_number + 1;
      continue;
    }
    files.push_back(reader.file());
    if (writer.place == nullptr) continue;
    FoldedPart part = {.not_before = end + 2, .in_state = true};
    if (reader.closed()) {
      // The first file stays, since times count from its start.
      const bool needed = file == 0 || (writer.process && !writer.dropped);
      part.remainder = needed ? format::Remainder::kNone : format::Remainder::kDropped;
    } else {
      part.from = reader.frontier();
      part.damaged_bytes = reader.damage().damaged_bytes;
      part.torn_bytes = reader.damage().torn_bytes;
    }
    files.back().folded = std::make_shared<FoldedPart>(std::move(part));
  }
  if (places_.empty()) return files;

  const format::FileHeader& first = readers_[0].file().header;
  format::FileHeader header = {.writer = format::Writer::kCheckpoint,
                               .boot = first.boot,
                               .pid_namespace = first.pid_namespace,
                               .start_time = end,
                               .wall_time = first.wall_time + end - first.start_time,
                               .fork_number = folds,
                               .host = first.host};
  header.checksum = header.ExpectedChecksum();
  Archive a(now_);
  Transfer(a);
  FoldedPart own = {.remainder = format::Remainder::kNone,
                    .state = a.Take([&] { TransferStacks(a, ledger_.stacks); })};
  files.push_back({.header = header, .folded = std::make_shared<FoldedPart>(std::move(own))});
  return files;
}

// Even if the stretch is over, since only the state can tell of it.
void HostReplay::Load(size_t file) {
  const TraceFile& checkpoint = readers_[file].file();
  if (checkpoint.folded == nullptr || checkpoint.folded->state.empty()) return;
  PlaceOf(checkpoint.header);
  for (const auto& [id, place] : places_) ledger_.unknown_records -= place.verbatim.size();
  Archive a(checkpoint.folded->state, clock_(checkpoint.header.start_time), ledger_.stretch.to);
  LoadState(a);
  for (const auto& [id, place] : places_) ledger_.unknown_records += place.verbatim.size();
}

void HostReplay::LoadState(Archive& a) {
  const size_t failures = ledger_.failures.size();
  TransferStacks(a, ledger_.stacks);
  Transfer(a);
  for (size_t at = failures; at < ledger_.failures.size(); ++at) {
    Failure& failure = ledger_.failures[at];
    if (Image* image = ImageOf(failure.process)) image->episodes().Adopt(failure);
  }
  MendScenes(ledger_, a.Declared(Archive::kCards), failures);
}

void HostReplay::TransferNcclSources(Archive& a) {
  std::map<ProcessId, size_t> files;
  for (size_t file = 0; file < writers_.size(); ++file) {
    if (writers_[file].process) files[*writers_[file].process] = file;
  }
  a.Keys(nccl_sources_, [&](ProcessId id) {
    a(ProcessRef(id));
    if (!a.Require(files.contains(id))) return;
    NcclSource& source =
        nccl_sources_.try_emplace(id, NcclSource{readers_[files[id]].file(), clock_}).first->second;
    a(StackRef(source.stacks), source.folded);
  });
}

std::string HostReplay::Summarize() {
  Archive a(now_);
  Transfer(a);
  TransferNcclSources(a);
  ReferToAll(a, ledger_.stacks);
  std::string summary;
  pack::PutNumber(summary, clock_.OfHost(now_));
  return summary + a.Take([&] { TransferStacks(a, ledger_.stacks); });
}

void HostReplay::LoadSummary(std::string_view summary) {
  uint64_t end = 0;
  format::TakeVarint(summary, end);
  Reach(end);
  Archive a(summary, now_, INT64_MAX);
  LoadState(a);
  TransferNcclSources(a);
  for (Writer& writer : writers_) writer.image = nullptr;
}

}  // namespace gputrace
