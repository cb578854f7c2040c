#include "tools/spool/spool.h"

#include <linux/futex.h>
#include <sys/file.h>

#include <cstring>

#include "spdlog/fmt/fmt.h"
#include "tools/ledger/time.h"
#include "tools/read/run_files.h"
#include "tools/spool/mirror.h"
#include "tools/system/detached_thread.h"
#include "tools/system/proc.h"
#include "tools/system/system_calls.h"
#include "trace_format/printable.h"
#include "trace_format/room.h"
#include "trace_format/seats.h"
#include "trace_format/spool.h"

namespace gputrace {
namespace {

namespace fs = std::filesystem;

// The most that is lost with a host, and few enough requests for a server with a thousand of them.
constexpr uint64_t kInterval = 3 * kSecond;
// Slurm and Kubernetes kill a job 30 s after SIGTERM, unless told otherwise.
constexpr uint64_t kHurryFor = 30 * kSecond;
constexpr uint64_t kHurriedInterval = 250 * kMillisecond;
// How long the end of a job waits for a server that does not answer.
constexpr uint64_t kPatience = 10 * kSecond;
// Every host lists the folder of runs, so seldom.
constexpr uint64_t kBetweenListings = 600 * kSecond;
constexpr useconds_t kPoll = 2000;

std::atomic<uint32_t> bell;  // A futex.
std::atomic<uint64_t> hurry_until;
bool stalled = false;

void Ring() {
  ++bell;
  syscall(SYS_futex, &bell, FUTEX_WAKE_PRIVATE, INT32_MAX);
}

void Say(std::string_view message) {
  std::string line = "gputrace: ";
  format::PutPrintable(message, [&](std::string_view piece) { line += piece; });
  fputs((line + "\n").c_str(), stderr);
}

}  // namespace

struct Spool::Copier {
  Copier(fs::path spool_folder, fs::path run_folder, std::string place_name)
      : spool(std::move(spool_folder)),
        named(std::move(run_folder)),
        run(named),
        place(std::move(place_name)),
        mirror(spool, run, place) {}

  fs::path Marker() const { return run / (place + std::string(format::kSpoolSuffix)); }

  // A later run of the same name moves the copy aside, with its marker.
  void FollowRun() {
    const auto holds = [&](const format::LongPath& folder) {
      return SpoolOf(fs::path(folder.view()) / Marker().filename()) == spool;
    };
    format::LongPath folder;
    if (run == named && !holds(folder << run.native()) &&
        format::FindMovedRun<SystemCalls>(folder, holds)) {
      mirror.Follow(run = folder.view());
    }
  }

  void LookAtDisk() {
    const format::Room free = format::DiskOf<SystemCalls>(run.c_str()).free;
    const format::Room quota = format::QuotaLeftIn<SystemCalls>(run.c_str());
    const format::Room room = {std::min(free.bytes, quota.bytes) + used_bytes.load(),
                               std::min(free.files, quota.files) + used_files.load()};
    if (used_bytes.load() >= room.bytes / format::kLeastDiskShare &&
        MonotonicNow() >= next_listing) {
      others = format::Neighbours<SystemCalls>().Measure(run.native(), place);
      next_listing = MonotonicNow() + kBetweenListings;
    }
    share_files.store(format::ShareOfFiles(room.files, others.files));
    share_bytes.store(format::ShareOf(room.bytes, others.bytes) + 1);
  }

  void Run() {
    // A predecessor may still be making its last copy. The lock also keeps systemd's cleaner out.
    File lock(spool);
    flock(lock.fd(), LOCK_EX);
    if (const File marker(Marker(), O_WRONLY | O_CREAT | O_EXCL); marker.ok()) {
      marker.Write(0, spool.string() + "\n");
    }
    for (const format::ControlPage* last = nullptr; last == nullptr;) {
      const uint32_t rung = bell.load();
      last = control.load();
      FollowRun();
      if (last == nullptr) LookAtDisk();
      int result = mirror.Update();
      while (result == EAGAIN && last != nullptr) result = mirror.Update();
      error.store(result);
      if (last == nullptr) Rest(rung);
    }
    if (error.load() == 0 && control.load()->state.load() != format::MonitorState::kClaimed)
      Remove();
    lock = File();
    done.store(true);
  }

  static void Rest(uint32_t rung) {
    const uint64_t rest = MonotonicNow() < hurry_until.load() ? kHurriedInterval : kInterval;
    const timespec timeout = {static_cast<time_t>(rest / kSecond),
                              static_cast<long>(rest % kSecond)};
    syscall(SYS_futex, &bell, FUTEX_WAIT_PRIVATE, rung, &timeout);
  }

  // A process that starts just now leaves a file here, and starts the next monitor.
  void Remove() const {
    const std::set<std::string> copied = mirror.Settled();
    std::vector<fs::path> paths;
    bool all_copied = true;
    ForEachEntry(spool, [&](const fs::path& path) {
      paths.push_back(path);
      if (path.extension() != format::kTraceSuffix || copied.contains(path.filename())) return;
      const auto header = ReadHeader(path);
      all_copied &= header.ok() && header->writer != format::Writer::kProcess;
    });
    if (!all_copied) return;
    for (const fs::path& path : paths) unlink(path.c_str());
    if (rmdir(spool.c_str()) == 0) unlink(Marker().c_str());
  }

  const fs::path spool;
  const fs::path named;
  fs::path run;
  const std::string place;
  Mirror mirror;
  format::Room others;
  uint64_t next_listing = 0;
  std::atomic<uint64_t> used_bytes = 0;
  std::atomic<uint64_t> used_files = 0;
  std::atomic<uint64_t> share_bytes = 0;  // 0 until it has looked.
  std::atomic<uint64_t> share_files = 0;
  std::atomic<const format::ControlPage*> control = nullptr;  // Set to ask for the last copy.
  std::atomic<int> error = 0;
  std::atomic<bool> done = false;
};

Spool::Spool(const fs::path& run, const format::FileHeader& header, bool may_start) : folder_(run) {
  format::SpoolFinder<SystemCalls> finder;
  if (finder.Find(run.native(), header, [&] { return may_start; })) {
    format::FileName place;
    format::AppendPlace(place, header);
    folder_ = finder.folder();
    copier_ = std::make_shared<Copier>(folder_, run, std::string(place.view()));
  } else if (finder.refused()) {
    Say(fmt::format("no spool: {}{}", SystemCalls::Setting(format::kSpoolVariable),
                    format::kUnfitSpool) +
        ". The job goes on.");
  }
}

std::optional<format::Room> Spool::ShareForCopy(format::Room used) {
  if (copier_ == nullptr) return std::nullopt;
  copier_->used_bytes.store(used.bytes);
  copier_->used_files.store(used.files);
  const uint64_t bytes = copier_->share_bytes.load();
  if (bytes == 0) return std::nullopt;
  return format::Room{bytes, copier_->share_files.load()};
}

void Spool::Step() {
  if (copier_ == nullptr || started_) return;
  started_ = StartDetachedThread([copier = copier_] { copier->Run(); });
}

void Spool::Hurry() {
  const uint64_t now = MonotonicNow();
  // One that is hurrying already keeps its pace, however often the job fails.
  if (hurry_until.exchange(now + kHurryFor) < now) Ring();
}

bool Spool::Stalled() { return stalled; }

void Spool::Finish(const format::ControlPage& control) {
  if (copier_ == nullptr) return;
  copier_->control.store(&control);
  Step();
  if (!started_) copier_->Run();
  Ring();
  uint64_t progress = 0;
  for (uint64_t since = MonotonicNow();
       !copier_->done.load() && MonotonicNow() < since + kPatience;) {
    usleep(kPoll);
    if (const uint64_t now = copier_->mirror.progress(); std::exchange(progress, now) != now) {
      since = MonotonicNow();
    }
  }
  const bool done = copier_->done.load();
  stalled = !done;
  if (done && copier_->error.load() == 0) return;
  Say(fmt::format("cannot copy the trace to {}: {}. It stays in {} on this host.",
                  copier_->named.string(),
                  done ? std::strerror(copier_->error.load()) : "the file system does not answer",
                  folder_.string()));
}

}  // namespace gputrace
