#include "tools/replay/host_books.h"

#include "tools/read/checkpoint.h"
#include "tools/replay/stretch.h"
#include "trace_format/names.h"

namespace gputrace {
namespace {

using How = Ending::How;

// A fork that failed, or whose child is not traced, leaves its entry behind.
constexpr size_t kForksKept = 256;

}  // namespace

HostBooks::HostBooks(std::span<const TraceFile> files, RunClock clock, const ReplayOptions& options,
                     Ledger& ledger, const Time& now)
    : files_(files),
      options_(options),
      ledger_(ledger),
      now_(now),
      nccl_(files, clock, ledger),
      writers_(files.size()) {}

HostBooks::Place& HostBooks::PlaceOf(const format::FileHeader& header) {
  const std::pair id(header.pid_namespace, std::string(format::HostOf(header)));
  auto found = places_.find(id);
  if (found != places_.end()) return found->second;
  Monitoring& monitoring = ledger_.monitors.emplace_back(Monitoring{id.second});
  Place place = {{ledger_, now_}, monitoring, {ledger_, now_, ledger_.monitors.size() - 1}};
  return places_.emplace(id, std::move(place)).first->second;
}

Image* HostBooks::ImageOf(std::optional<ProcessId> id) const {
  const auto found = id ? images_.find(*id) : images_.end();
  return found != images_.end() ? found->second.image.get() : nullptr;
}

void HostBooks::Begin(size_t file) {
  const format::FileHeader& header = files_[file].header;
  Place& place = PlaceOf(header);
  writers_[file].place = &place;
  if (header.writer == format::Writer::kMonitor) {
    place.monitoring.started = true;
    place.monitoring.finished = false;
  } else if (header.writer != format::Writer::kCheckpoint) {
    BeginImage(file);
  }
}

void HostBooks::BeginImage(size_t file) {
  const format::FileHeader& header = files_[file].header;
  Writer& writer = writers_[file];
  const Family::Birth birth = writer.place->family.Begin(header);
  writer.process = birth.process;
  writer.place->memory.Begin(birth.process, header.fork_pid != 0, birth.replaced);
  LiveImage& live = images_[birth.process] = {
      file,
      std::make_unique<Image>(Books{ledger_, segments_, now_, birth.process}, sockets_, cards_)};
  Image& image = *(writer.image = live.image.get());
  image.marks().set_detail(options_.mark_detail);

  if (Image* old = ImageOf(birth.replaced);
      old && ledger_.processes[*birth.replaced].stop != format::Stop::kTruncated)
    image.fds().Expect(old->fds().fds());
  if (auto fork = forks_.extract({header.fork_start_time, header.fork_pid, header.fork_number})) {
    image.fds().Expect(std::move(fork.mapped().fds));
    image.address_space().Inherit(fork.mapped().mappings);
  }
  if (const auto parent = ledger_.processes[birth.process].parent; parent && header.fork_pid != 0)
    image.heap().Inherit(ledger_.processes[*parent].heap);
  for (const auto& old : {birth.replaced, birth.outlived}) FinishIfDone(old);
}

void HostBooks::Fork(size_t file, uint64_t number) {
  const format::FileHeader& header = files_[file].header;
  Image& image = *writers_[file].image;
  forks_[{header.start_time, header.pid, number}] = {now_, image.fds().fds(),
                                                     image.address_space().mappings()};
  if (forks_.size() <= kForksKept) return;
  forks_.erase(
      std::ranges::min_element(forks_, {}, [](const auto& fork) { return fork.second.time; }));
}

void HostBooks::End(size_t file, const Damage& damage) {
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
  Process& process = ledger_.processes[writer.process];
  process.damaged_bytes += damage.damaged_bytes;
  process.torn_bytes = damage.torn_bytes;
  // Its threads wrote side by side, so what is left of a truncated file is not all up to some time.
  if (process.stop == format::Stop::kTruncated)
    process.damaged_bytes += std::exchange(process.torn_bytes, 0);
  // What the monitor saw and the records lack may be what was lost.
  if (damage.damaged_bytes + damage.torn_bytes != 0) process.untraced_fds = 0;
  FinishIfDone(writer.process);
}

void HostBooks::FinishIfDone(std::optional<ProcessId> id) {
  const auto live = id ? images_.find(*id) : images_.end();
  if (live == images_.end()) return;
  const auto& [file, image] = live->second;
  if (writers_[file].image != nullptr || !ledger_.processes[*id].ending.over()) return;
  if (options_.watcher != nullptr) options_.watcher->BooksClose(file, *image, true);
  image->Finish(options_.with_items, true);
  images_.erase(live);
}

void HostBooks::ForgetPast() {
  for (ProcessId id = first_process_; id < ledger_.processes.size(); ++id)
    gputrace::ForgetPast(ledger_.processes[id], ledger_.stretch.from);
  for (const auto& [id, live] : images_) live.image->definitions().ForgetCalls();
  ledger_.calls = std::move(calls_of_earlier_hosts_);
  for (const auto& [id, place] : places_) place.memory.ForgetPeaks();
  nccl_.ForgetCalls();
  cards_.ForgetPeaks();
  segments_.ForgetPeaks();
}

void HostBooks::ShowUnfinished() const {
  if (options_.watcher == nullptr) return;
  for (const auto& [id, live] : images_)
    options_.watcher->BooksClose(live.file, *live.image, false);
}

void HostBooks::Finish(bool cut_short) {
  for (auto& [id, place] : places_) place.family.Finish();
  for (const auto& [id, live] : images_) {
    Ending& ending = ledger_.processes[id].ending;
    const TraceFile& file = files_[live.file];
    if (ending.traced_on() && cut_short) {
      ending = {How::kRunning, 0, ledger_.end};
    } else if (ending.traced_on() && options_.is_running) {
      const auto running = file.packed ? file.running : options_.is_running(file.header);
      if (running) ending.how = *running ? How::kRunning : How::kVanished;
    }
    live.image->Finish(options_.with_items, ending.over());
  }
  segments_.Finish(options_.with_items);
  for (ProcessId id = first_process_; id < ledger_.processes.size(); ++id) {
    Process& process = ledger_.processes[id];
    process.ending.exit_lost |= process.ending.how == How::kVanished &&
                                (process.stop_error != 0 || process.torn_bytes != 0);
  }
}

}  // namespace gputrace
