// What replay knows of one host: its places, the images that live, and what those share. They
// replay together, since who holds a segment when one process is refused depends on what all the
// others have done by then.
#pragma once

#include <map>
#include <memory>
#include <span>

#include "tools/read/run_clock.h"
#include "tools/replay/family.h"
#include "tools/replay/host_memory.h"
#include "tools/replay/image.h"
#include "tools/replay/nccl_host.h"
#include "tools/replay/replay.h"

namespace gputrace {

class HostBooks {
 public:
  // The host itself or a container on it, with one monitor.
  struct Place {
    Family family;
    Monitoring& monitoring;
    HostMemoryBooks memory;
  };

  // Whoever writes one of the files.
  struct Writer {
    Place* place = nullptr;  // Null if the file begins after the stretch.
    ProcessId process = 0;
    Image* image = nullptr;  // Null for a monitor, and once the file has ended.
  };

  HostBooks(std::span<const TraceFile> files, RunClock clock, const ReplayOptions& options,
            Ledger& ledger, const Time& now);

  void Begin(size_t file);
  void End(size_t file, const Damage& damage);
  // Keeps what the file's process holds now, for the child to inherit.
  void Fork(size_t file, uint64_t number);
  // A killed process's file stops long before it lets go of what it holds, so both must be over.
  void FinishIfDone(std::optional<ProcessId> id);
  // All that led up to the stretch that is reported on.
  void ForgetPast();
  // With the books as the last record left them.
  void ShowUnfinished() const;
  // With `cut_short`, the stretch ended before the trace did.
  void Finish(bool cut_short);

  Writer& WriterOf(size_t file) { return writers_[file]; }
  Image* ImageOf(std::optional<ProcessId> id) const;
  // Calls `visit` with each image that is not finished, and its place.
  void ForEachImage(auto visit) const {
    for (const auto& [id, live] : images_) visit(*live.image, *writers_[live.file].place);
  }

  Ledger& ledger() const { return ledger_; }
  Time now() const { return now_; }
  Segments& segments() { return segments_; }
  SocketOwners& sockets() { return sockets_; }
  Cards& cards() { return cards_; }
  NcclHost& nccl() { return nccl_; }

 private:
  struct LiveImage {
    size_t file = 0;
    std::unique_ptr<Image> image;
  };

  struct ForkPoint {
    Time time;
    FdTable::Fds fds;
    AddressSpace::Mappings mappings;
  };

  Place& PlaceOf(const format::FileHeader& header);
  void BeginImage(size_t file);

  std::span<const TraceFile> files_;
  const ReplayOptions& options_;
  Ledger& ledger_;
  const Time& now_;
  ProcessId first_process_ = ledger_.processes.size();
  std::map<std::string, CallCount> calls_of_earlier_hosts_ = ledger_.calls;
  Segments segments_{ledger_, now_};
  SocketOwners sockets_;
  Cards cards_{ledger_, now_};
  NcclHost nccl_;
  std::vector<Writer> writers_;
  std::map<std::pair<uint64_t, std::string>, Place> places_;  // By pid namespace and host.
  std::map<ProcessId, LiveImage> images_;
  // By the parent's start and pid, and the fork's number.
  std::map<std::tuple<uint64_t, uint64_t, uint64_t>, ForkPoint> forks_;
};

}  // namespace gputrace
