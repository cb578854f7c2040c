// What replay knows of one host: its places, the images that live, and what those share. They
// replay together, since who holds a segment when one process is refused depends on what all the
// others have done by then.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <span>

#include "tools/read/run_clock.h"
#include "tools/replay/disks.h"
#include "tools/replay/family.h"
#include "tools/replay/host_memory.h"
#include "tools/replay/image.h"
#include "tools/replay/replayer.h"

namespace gputrace {

class HostReplay {
 public:
  // A record of an unknown type, which is saved as it is for a gputrace that knows it.
  struct Verbatim {
    void Transfer(Archive& a) {
      a(Began(time), tid, coded, of_process);
      if (of_process) a(ProcessRef(process));
    }

    Time time = 0;
    uint64_t tid = 0;
    std::string coded;        // As the only record of a segment.
    bool of_process = false;  // Then it is dropped with that.
    ProcessId process = 0;
  };

  // The host itself or a container on it, with one monitor.
  struct Place {
    Family family;
    Monitoring& monitoring;
    HostMemoryTable memory;
    std::vector<Verbatim> verbatim;
  };

  // Whoever writes one of the files.
  struct Writer {
    Place* place = nullptr;  // Null until the file has begun.
    std::optional<ProcessId> process;
    Image* image = nullptr;       // Null for a monitor, and once the file has ended.
    std::optional<bool> running;  // As of before this pass.
    bool drained = false;         // This pass has taken all that the file has.
    bool dropped = false;         // A fold has only counted its process.
    CallCounts calls;             // Once the process is finished.
  };

  // What is left of the processes that folds have only counted.
  struct Dropped {
    void Add(const std::string& resource, Folded::Totals more) {
      Folded::Totals& totals = sums.resources[resource];
      totals = {totals.acquired + more.acquired, totals.released + more.released};
    }

    Folded sums;
    CallCounts calls;
  };

  HostReplay(RunClock clock, const ReplayOptions& options, Ledger& ledger)
      : clock_(clock), options_(options), ledger_(ledger) {
    cards_.observer = options.on_cache;
  }

  // Before each pass, with the host's files as they are by then. After the `last` no more is read.
  void Update(std::span<const TraceFile> files, bool last);
  // One pass: replays what is stamped before `until`, on the host's own clock.
  void Take(uint64_t until = UINT64_MAX);
  bool LacksBytes();

  // Moves the time on to a record's. False once the stretch is over.
  bool Reach(uint64_t time) {
    const Time next = std::max(now_, clock_(time));
    if (next >= next_bound_ && !Cross(next)) [[unlikely]]
      return false;
    now_ = next;
    ledger_.end = std::max(ledger_.end, now_);
    return true;
  }

  void Begin(size_t file);
  void End(size_t file);
  // Keeps what the file's process holds now, for the child to inherit.
  void Fork(size_t file, uint64_t number);
  // A killed process's file stops long before it lets go of what it holds, so both must be over.
  void FinishIfDone(std::optional<ProcessId> id);
  // After the last pass. Only the first call does anything.
  void Finish();

  // Between passes: its files as a fold would leave them, and a checkpoint with its state.
  std::vector<TraceFile> Save();
  // Of the checkpoint that has just begun.
  void Load(size_t file);
  // After the last pass and before the finish: all that the pass has learnt.
  std::string Summarize();
  // In place of a last pass that would also be the first, over the same files.
  void LoadSummary(std::string_view summary);
  bool last_pass() const { return last_pass_; }

  std::optional<ProcessId> ProcessOf(const format::FileHeader& header) const;
  Writer& WriterOf(size_t file) { return writers_[file]; }
  Image* ImageOf(std::optional<ProcessId> id) const;
  // Calls `visit` with each image that is not finished, and its place.
  void ForEachImage(auto visit) const {
    for (const auto& [id, live] : images_) visit(*live.image, *writers_[live.file].place);
  }

  Ledger& ledger() const { return ledger_; }
  const RunClock& clock() const { return clock_; }
  Dropped& dropped() { return dropped_; }
  std::span<Writer> writers() { return writers_; }
  Time now() const { return now_; }
  Segments& segments() { return segments_; }
  SocketOwners& sockets() { return sockets_; }
  Disks& disks() { return disks_; }
  Cards& cards() { return cards_; }
  NcclSources& nccl_sources() { return nccl_sources_; }

 private:
  struct LiveImage {
    size_t file = 0;
    std::unique_ptr<Image> image;
  };

  struct ForkPoint {
    Time time = 0;
    FdTable::Fds fds;
    AddressSpace::Mappings mappings;
    std::vector<StackId> threads;
  };

  std::optional<bool> IsRunning(const TraceFile& file) const;
  Place& PlaceOf(const format::FileHeader& header);
  Place& PlaceOf(const std::pair<uint64_t, std::string>& id);
  Image& AddImage(size_t file);
  void Transfer(Archive& a);
  void TransferNcclSources(Archive& a);
  void LoadState(Archive& a);
  std::map<ProcessId, size_t> DeclareProcesses(Archive& a);
  void TransferWriter(Archive& a, size_t file);
  void FitLoaded(size_t file, bool finished, Time saved);
  void BeginImage(size_t file);
  void Close(size_t file);
  void FinishImage(const LiveImage& live, bool let_go);
  bool Cross(Time next);
  void BeginStretch();

  RunClock clock_;
  const ReplayOptions& options_;
  Ledger& ledger_;
  const size_t first_failure_ = ledger_.failures.size();
  const ProcessId first_process_ = ledger_.processes.size();
  Time now_ = 0;
  Time next_bound_ = ledger_.stretch.from;
  bool cut_short_ = false;  // The stretch has ended before the trace.
  bool last_pass_ = false;
  bool finished_ = false;
  Dropped dropped_;
  uint64_t damaged_monitor_bytes_ = 0;
  Segments segments_{ledger_, now_};
  SocketOwners sockets_;
  Cards cards_{ledger_, now_};
  Disks disks_{ledger_, now_};
  NcclSources nccl_sources_;
  // A file is known by its index in these two.
  std::deque<SegmentReader> readers_;
  std::vector<Writer> writers_;
  std::map<FileIdentity, size_t> files_;
  std::map<std::pair<uint64_t, std::string>, Place> places_;  // By pid namespace and host.
  std::map<ProcessId, LiveImage> images_;
  // By the parent's start and pid, and the fork's number.
  std::map<std::tuple<uint64_t, uint64_t, uint64_t>, ForkPoint> forks_;
};

}  // namespace gputrace
