// Tells a process that joins a run from one that begins another under the same name.
//
// A process with no traced ancestor in the run is a *root*. It leaves a *seat* in the run's folder:
// an empty file whose name says who it is. Its descendants inherit that name, and belong wherever
// the seat is. A root that finds the seats of a finished job first moves that job's files aside:
//
//   train/ [seat A, ...]    ->    train.1/ [seat A, ...]    train/ [seat B]
//
// So the name always means the latest run. docs/clusters.md gives the rules. `System` is as in
// folders.h.
#pragma once

#include <cerrno>
#include <ctime>
#include <utility>

#include "trace_format/control.h"
#include "trace_format/folders.h"
#include "trace_format/launch.h"
#include "trace_format/spool.h"

namespace gputrace::format {

// What kNamedVariable would be, then "/" and the seat.
inline constexpr const char* kSeatVariable = "GPUTRACE_SEAT";
inline constexpr std::string_view kSeatSuffix = ".seat";
// This is in the folder of a run that was moved aside.
inline constexpr const char* kMovedMark = ".moved";

// PLACE-PID-START-JOB-RANK-AGENT.seat. A size other than 0 says that its job has ended.
struct Seat {
  static constexpr uint64_t kNoRank = 0xffffffff;
  static constexpr uint64_t kNeverRepeats = 1;  // A bit of `job`.
  static constexpr size_t kDigits = 12;

  static std::optional<Seat> Parse(std::string_view name) {
    constexpr size_t kTail = 5 * (1 + kDigits) + kSeatSuffix.size();
    if (!name.ends_with(kSeatSuffix) || name.size() <= kTail) return std::nullopt;
    Seat seat = {.place = {name.data(), name.size() - kTail}};
    const char* at = name.data() + seat.place.size();
    for (uint64_t* field : {&seat.pid, &seat.start, &seat.job, &seat.rank, &seat.agent}) {
      if (*at++ != '-') return std::nullopt;
      *field = 0;
      for (const char* end = at + kDigits; at < end; ++at)
        *field = *field * 16 + (*at <= '9' ? *at - '0' : *at - 'a' + 10);
    }
    return seat;
  }

  void AppendName(FileName& out) const {
    out << place;
    for (const uint64_t field : {pid, start, job, rank, agent})
      (out << "-").Number(field, 16, kDigits);
    out << kSeatSuffix;
  }

  bool ranked() const { return rank != kNoRank; }

  std::string_view place;
  uint64_t pid = 0;
  uint64_t start = 0;  // In ticks since boot, as in /proc/PID/stat.
  uint64_t job = 0;    // The same for all ranks of a launch.
  uint64_t rank = kNoRank;
  uint64_t agent = 0;  // The same for all workers that one torchrun starts, and restarts.
};

// Makes `folder` the NAME.N beside it for which `holds` is true of the path. Else leaves it as it
// is, and returns false.
template <typename System>
bool FindMovedRun(LongPath& folder, auto holds) {
  constexpr int kMostDeleted = 100;  // In a row.
  const size_t size = folder.size();
  int missing = 0;
  for (uint64_t number = 1; missing < kMostDeleted && !folder.overflowed(); ++number) {
    const bool there =
        System::Call(SYS_faccessat, AT_FDCWD, (folder << "." << number).c_str(), 0) == 0;
    if (there && holds(folder)) return true;
    missing = there ? 0 : missing + 1;
    folder.Cut(size);
  }
  return false;
}

// It is too large for a small stack.
template <typename System>
class Seating {
 public:
  // For a process that is about to write in `folder`, which exists and is named after its run. That
  // becomes the folder to write in. A name that was `made_up` is new, except for torchrun's.
  void Take(LongPath& folder, const FileHeader& header, bool made_up) {
    const size_t slash = folder.view().rfind('/') + 1;
    const std::string_view name(folder.c_str() + slash, folder.size() - slash);
    seat_.Clear();
    setting_.Clear();
    named_size_ = folder.size();
    const std::string_view named = System::Setting(kNamedVariable);
    made_up |= named.size() > name.size() && named.starts_with(name) && named[name.size()] == '/';
    if (made_up && !name.starts_with("torchrun-")) return;

    AppendPlace(place_.Clear(), header);
    AppendNamed(name_.Clear(), name, System::Setting);
    setting_ << name_.view() << "/";
    std::string_view given = System::Setting(kSeatVariable);
    const size_t end = given.rfind('/') + 1;
    // As with the name, a job that sbatch starts is not part of the job that submitted it.
    const size_t compared =
        System::Setting("ENVIRONMENT") == "BATCH" ? setting_.size() : name.size() + 1;
    const bool inherited = given.starts_with(std::string_view(setting_.c_str(), compared));
    given.remove_prefix(end);
    if (inherited && Seat::Parse(given)) {
      seat_ << given;
      setting_.Clear();
      // Unless its root is on another host, with a disk of its own.
      if (!Follow(folder)) Sit(folder, {place_.view(), header.pid, StartOf(header.pid)}, header);
      return;
    }
    const Seat own = OwnSeat(header);
    own.AppendName(seat_);
    setting_ << seat_.view();
    Sit(folder, own, header);
  }

  // What kSeatVariable must become for children. Empty if it is right as it is.
  std::string_view setting() const { return setting_.view(); }

  // Makes `folder` the one that the seat is in now, and returns false if it is in none. No fd is
  // opened.
  bool Follow(LongPath& folder) {
    if (seat_.size() == 0 || folder.size() != named_size_) return true;  // A run moves only once.
    AwaitMove(folder);
    const auto holds = [&](const LongPath& run) { return Exists(In(run, seat_.view())); };
    return holds(folder) || FindMovedRun<System>(folder, holds);
  }

  // For a root that outlives its job: the next one begins another run.
  void Leave(LongPath& folder) {
    if (setting_.size() != 0 && Follow(folder))
      System::Call(SYS_truncate, In(folder, seat_.view()).c_str(), 1);
  }

  // For a root whose job never began.
  void Withdraw(const LongPath& folder) {
    if (setting_.size() != 0)
      System::Call(SYS_unlinkat, AT_FDCWD, In(folder, seat_.view()).c_str(), 0);
  }

 private:
  using Folder = OpenFile<System>;

  static constexpr uint64_t kNanoseconds = 1'000'000'000;
  // torchrun gives its hosts this long to meet, and pods are seldom further apart.
  static constexpr time_t kLaunchSpread = 600;
  // A monitor writes at least every 10 s, and its spool is copied every 3 s.
  static constexpr time_t kLongestQuiet = 60;
  static constexpr timespec kNap = {.tv_nsec = 5'000'000};
  static constexpr int kNapsPerSecond = 200;

  // What the seats of a folder say to a newcomer.
  struct Company {
    bool has_files = false;
    bool has_seats = false;
    bool has_ranks = false;
    bool same_launch = false;  // For certain.
    bool same_job = false;     // Or one with the same address and size.
    bool rank_taken = false;
    bool rank_alive_here = false;
    bool been_here = false;
    bool alive_here = false;
  };

  static uint64_t Digest(std::initializer_list<const char*> variables, uint64_t digest) {
    for (const char* variable : variables) {
      const std::string_view value = System::Setting(variable);
      const std::array<uint64_t, 2> parts = {digest, Checksum(value.data(), value.size())};
      digest = Checksum(parts.data(), sizeof parts);
    }
    return digest >> 17 << 1;
  }

  // A step or an mpirun is the job, whatever its tasks start. The master's address is no part of
  // one, since the master itself may call it localhost.
  Seat OwnSeat(const FileHeader& header) {
    Seat seat = {place_.view(), header.pid, StartOf(header.pid)};
    const auto launch = LaunchOf(System::Setting);
    if (!launch) return seat;
    seat.rank = launch->rank;
    seat.job = Digest({"TORCHELASTIC_RUN_ID", "MASTER_PORT"}, launch->size);
    for (const Launcher launcher : {Launcher::kSlurm, Launcher::kOpenMpi}) {
      const auto outer = LaunchBy(launcher, System::Setting);
      const char* id = launcher == Launcher::kSlurm ? "SLURM_JOB_ID" : "PMIX_NAMESPACE";
      if (!outer || outer->size <= 1 || System::Setting(id).empty()) continue;
      seat.job = Digest({"SLURM_CLUSTER_NAME", "SLURM_JOB_START_TIME"}, outer->id);
      seat.job |= Seat::kNeverRepeats;
    }
    // RANDOM_FOLDER/attempt_N/RANK/error.json
    const std::string_view errors = System::Setting("TORCHELASTIC_ERROR_FILE");
    if (const size_t end = errors.rfind("/attempt_"); end != errors.npos)
      seat.agent = Checksum(errors.data(), end) >> 16;
    return seat;
  }

  // 0 if there is no such process, or it only waits to be reaped.
  uint64_t StartOf(uint64_t pid) {
    constexpr int kStartField = 22;
    const Folder file(AT_FDCWD, (name_.Clear() << "/proc/" << pid << "/stat").c_str(), O_RDONLY);
    path_.Clear().Fill(
        [&](char* at, size_t room) { return System::Call(SYS_read, file.fd(), at, room); });
    std::string_view text = path_.view();
    if (text.rfind(") ") == text.npos) return 0;
    text.remove_prefix(text.rfind(") ") + 2);
    if (text.starts_with('Z')) return 0;
    for (int field = 3; field < kStartField; ++field) text.remove_prefix(text.find(' ') + 1);
    uint64_t start = 0;
    for (size_t at = 0; at < text.size() && text[at] != ' '; ++at)
      start = start * 10 + (text[at] - '0');
    return start + 1;
  }

  const LongPath& In(const LongPath& folder, std::string_view name) {
    return path_.Clear() << folder.view() << "/" << name;
  }

  static bool Exists(const LongPath& path) {
    struct stat found = {};
    return System::Call(SYS_newfstatat, AT_FDCWD, path.c_str(), &found, AT_SYMLINK_NOFOLLOW) == 0;
  }

  static struct stat StatusOf(const Folder& run, const char* name) {
    struct stat found = {};
    System::Call(SYS_newfstatat, run.fd(), name, &found, AT_SYMLINK_NOFOLLOW);
    return found;
  }

  const char* FileOf(std::string_view place, std::string_view suffix) {
    return (name_.Clear() << place << suffix).c_str();
  }

  bool HasSpool(const Folder& run, std::string_view place) {
    return StatusOf(run, FileOf(place, kSpoolSuffix)).st_mode != 0;
  }

  bool IsInhabited(const Folder& run, std::string_view place) {
    const Folder control(run.fd(), FileOf(place, kControlSuffix), O_RDONLY | O_NOFOLLOW);
    struct flock lock = {.l_type = F_WRLCK, .l_len = 1};
    return System::Call(SYS_fcntl, control.fd(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  }

  Company CompanyIn(const Folder& run, const Seat& own) {
    Company company;
    run.ForEachName(outer_, [&](std::string_view name) {
      company.has_files |= IsRunFile(name);
      const auto seat = Seat::Parse(name);
      if (!seat) return true;
      const bool here = seat->place == own.place;
      const bool alive = here && seat->start != 0 && StartOf(seat->pid) == seat->start &&
                         StatusOf(run, name.data()).st_size == 0;
      const bool same_job = own.ranked() && seat->ranked() && seat->job == own.job;
      const bool same_rank = own.ranked() && seat->rank == own.rank;
      company.has_seats = true;
      company.has_ranks |= seat->ranked();
      company.same_launch = name == seat_.view() || (own.agent != 0 && seat->agent == own.agent) ||
                            (same_job && (own.job & Seat::kNeverRepeats) != 0);
      company.same_job |= same_job;
      company.rank_taken |= same_rank;
      company.rank_alive_here |= same_rank && alive;
      company.been_here |= here;
      company.alive_here |= alive;
      return !company.same_launch;
    });
    return company;
  }

  struct Activity {
    bool traced = false;
    time_t latest = 0;
  };

  // Of one place, or of all if it is empty. A process's file can be quiet for ever.
  Activity ActivityOf(const Folder& run, std::string_view place) {
    Activity activity;
    run.ForEachName(inner_, [&](std::string_view name) {
      if (!IsRunFile(name) || (!place.empty() && !IsOfPlace(name, place))) return true;
      activity.traced |= name.ends_with(kTraceSuffix);
      if (name.ends_with(kSeatSuffix) || name.find("-monitor-") != name.npos)
        activity.latest = std::max(activity.latest, StatusOf(run, name.data()).st_mtime);
      return true;
    });
    return activity;
  }

  // A place with a spool takes no lock here, and keeps its marker if it is killed. Nor has one that
  // is only starting. `guess` goes by when they last wrote.
  bool IsAliveElsewhere(const Folder& run, const Seat& own, bool guess, time_t now) {
    bool alive = false;
    run.ForEachName(outer_, [&](std::string_view name) {
      const auto seat = Seat::Parse(name);
      if (!seat || seat->place == own.place || StatusOf(run, name.data()).st_size != 0) return true;
      alive = IsInhabited(run, seat->place);
      if (!alive && guess) {
        const Activity activity = ActivityOf(run, seat->place);
        alive = activity.latest + kLongestQuiet > now &&
                (!activity.traced || HasSpool(run, seat->place));
      }
      return !alive;
    });
    return alive;
  }

  bool IsAnotherJobs(const Folder& run, const Seat& own, time_t now) {
    Company company = CompanyIn(run, own);
    // A listing can miss a seat that is made meanwhile, and yet show the files that follow it.
    if (company.has_files && !company.has_seats) company = CompanyIn(run, own);
    if (!company.has_seats) return company.has_files && !IsInhabited(run, own.place);
    const bool restarted = SmallNumber(System::Setting("TORCHELASTIC_RESTART_COUNT")) > 0U;
    if (company.same_launch || (restarted && own.ranked() && company.has_ranks)) return false;
    if (company.rank_taken && (own.job & Seat::kNeverRepeats) == 0) return !company.rank_alive_here;
    if (company.alive_here) return false;
    if (company.same_job && ActivityOf(run, {}).latest + kLaunchSpread > now) return false;
    if (company.been_here && !own.ranked()) return true;
    return !IsAliveElsewhere(run, own, !own.ranked() || !company.has_ranks, now);
  }

  // Whoever is moving the files changes the folder all the time, unless it was killed.
  void AwaitMove(const LongPath& folder) {
    constexpr int kPatience = 5 * kNapsPerSecond;
    struct stat last = {};
    for (int naps = 0; Exists(In(folder, kMovingMark)); ++naps) {
      if (naps == kPatience) return void(System::Call(SYS_unlinkat, AT_FDCWD, path_.c_str(), 0));
      System::Call(SYS_nanosleep, &kNap, nullptr);
      struct stat now = {};
      System::Call(SYS_newfstatat, AT_FDCWD, folder.c_str(), &now, 0);
      if (now.st_mtim.tv_sec != last.st_mtim.tv_sec) naps = 0;
      last = now;
    }
  }

  const LongPath& Numbered(const LongPath& folder, uint64_t number) {
    return path_.Clear() << folder.view() << "." << number;
  }

  // The folder itself stays: it may be a mount, someone's working folder, or hold the job's output.
  // A report reads the packs in it too. Seats go last, so that those who follow one find the rest.
  void MoveFiles(const Folder& run, const Folder& aside) {
    for (const bool seats : {false, true}) {
      for (bool moved = true; std::exchange(moved, false);) {
        run.ForEachName(outer_, [&](std::string_view name) {
          if ((IsRunFile(name) || name.ends_with(".gtpack")) &&
              name.ends_with(kSeatSuffix) == seats)
            moved |=
                System::Call(SYS_renameat, run.fd(), name.data(), aside.fd(), name.data()) == 0;
          return true;
        });
      }
    }
  }

  // Returns false if another root is moving the run, or has.
  bool MoveAside(const LongPath& folder, const Folder& run, uint64_t number) {
    if (const long mark = Folder(run.fd(), kMovingMark, O_WRONLY | O_CREAT | O_EXCL).fd(); mark < 0)
      return mark != -EEXIST;
    const long made =
        System::Call(SYS_mkdirat, AT_FDCWD, Numbered(folder, number).c_str(), S_IRWXU);
    if (made == 0) {
      // The last job's monitor needs a moment to finish. What stays longer follows its seat.
      for (int naps = 0; naps < kNapsPerSecond; ++naps) {
        if (!IsInhabited(run, place_.view()) && !HasSpool(run, place_.view())) break;
        System::Call(SYS_nanosleep, &kNap, nullptr);
      }
      MoveFiles(run, Folder(AT_FDCWD, path_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
      Folder(AT_FDCWD, (path_ << "/" << kMovedMark).c_str(), O_WRONLY | O_CREAT | O_EXCL);
    }
    System::Call(SYS_unlinkat, run.fd(), kMovingMark, 0);
    return made != -EEXIST;
  }

  // Ranks come all at once. What one has seen holds only if nobody moved the run meanwhile, which
  // shows in the mark or in the first free number. If nothing can be moved, it joins what is there.
  void Sit(const LongPath& folder, const Seat& own, const FileHeader& header) {
    constexpr int kTries = 10;
    const Folder run(AT_FDCWD, folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (!run.ok()) return;
    for (int tries = 0; tries < kTries; ++tries) {
      uint64_t number = 1;
      while (Exists(Numbered(folder, number))) ++number;
      AwaitMove(folder);
      const bool settled =
          IsAnotherJobs(run, own, static_cast<time_t>(header.wall_time / kNanoseconds))
              ? MoveAside(folder, run, number)
              : !Exists(In(folder, kMovingMark)) && !Exists(Numbered(folder, number));
      if (settled) break;
    }
    own.AppendName(name_.Clear());
    for (const FileName* name : {&seat_, &name_})
      Folder(run.fd(), name->c_str(), O_WRONLY | O_CREAT | O_EXCL);
  }

  FileName seat_;  // Its own, or its root's. Empty if the name needs none.
  Text<512> setting_;
  size_t named_size_ = 0;  // Of the folder before it has moved.
  FileName place_;
  FileName name_;
  LongPath path_;
  std::array<char, 4096> outer_ = {};
  std::array<char, 4096> inner_ = {};
};

}  // namespace gputrace::format
