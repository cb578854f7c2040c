#include "tools/views/timelines.h"

#include <algorithm>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/gpu/card_table.h"
#include "tools/diagnose/headroom.h"
#include "tools/diagnose/host/host_limit.h"
#include "tools/diagnose/host/host_table.h"
#include "tools/ledger/less.h"
#include "tools/ledger/live_holdings.h"
#include "tools/views/timeline_layers.h"
#include "tools/views/timeline_scopes.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// What has a size is drawn by its size, unless its number comes this near a limit, and nearer.
constexpr double kCountMatters = 0.1;
// System V segments under this share of /dev/shm's do not show in its chart.
constexpr uint64_t kSystemVMatters = 100;

bool Belongs(const TimelineScope& scope, Subject subject) {
  ResourceId resource = scope.resource;
  if (!scope.findings.empty()) return true;
  if (subject == Subject::kOom) return resource->in_bytes() && resource != resources::kShm;
  return subject == Subject::kEverything || subject == Subject::kLeaks ||
         subject == resource->subject;
}

// A limit, what others took of it, and the most that the scope did.
struct Room {
  double share() const {
    return limit == 0 ? 0 : static_cast<double>(outside + peak) / static_cast<double>(limit);
  }

  std::string name;
  bool in_bytes = false;
  uint64_t limit = 0;
  uint64_t outside = 0;
  uint64_t peak = 0;
};

class Drawing {
 public:
  Drawing(const Blame& blame, const Report& report, const TimelineScope& scope,
          const std::vector<const Failure*>& leads)
      : blame_(blame),
        report_(report),
        scope_(scope),
        first_(*scope.processes.begin()),
        timeline_{.resource = scope.resource,
                  .scope = blame.Who(first_),
                  .processes = scope.processes,
                  .in_bytes = scope.resource->in_bytes(),
                  .findings = scope.findings} {
    for (const Failure* lead : leads) Mark(*lead);
    for (const size_t index : scope.findings) Mark(report.findings[index]);
  }

  Timeline Draw() && {
    if (scope_.memory != nullptr) {
      DrawHost(*scope_.memory);
    } else if (scope_.resource == resources::kProcessMemory) {
      LayerByPart(blame_, timeline_);
      Arrange(timeline_, "unexplained, and small parts");
    } else {
      DrawAccounts();
    }
    std::erase_if(timeline_.refusals, [&](const RefusalMark& refusal) {
      return refusal.time < timeline_.from || refusal.time > blame_.ledger().end;
    });
    std::ranges::stable_sort(timeline_.refusals, {}, &RefusalMark::time);
    std::ranges::stable_sort(timeline_.snapshot.holders, std::greater(),
                             [&](const Holder& holder) { return Weight(holder.amount, order()); });
    return std::move(timeline_);
  }

 private:
  Order order() const { return timeline_.in_bytes ? Order::kByBytes : Order::kByCount; }

  bool Concerns(const Failure& failure) const {
    const auto& card = failure.scene->card;
    if (scope_.card && card != nullptr) return card->card == *scope_.card;
    ResourceId resource = failure.shortage == Shortage::kFds        ? resources::kFd
                          : failure.shortage == Shortage::kShmSpace ? resources::kShm
                          : card != nullptr                         ? resources::kGpuMemory
                                                                    : resources::kPinnedMemory;
    return resource == scope_.resource && scope_.processes.contains(failure.process);
  }

  void Mark(const Failure& failure) {
    if (!Concerns(failure)) return;
    const bool recovered = blame_.Survived(failure);
    const auto told = std::ranges::find_if(report_.findings, [&](const Finding& finding) {
      return finding.failure && finding.failure->time == failure.time;
    });
    timeline_.refusals.push_back({failure.time,
                                  told != report_.findings.end()
                                      ? Describe(*told->failure)
                                      : CallName(failure.call) + " failed",
                                  recovered});
    if (failure_ == nullptr ||
        std::pair(recovered, failure.time) < std::pair(blame_.Survived(*failure_), failure_->time))
      failure_ = &failure;
  }

  void Mark(const Finding& finding) {
    if (finding.Is(kinds::kHostOom)) timeline_.refusals.push_back({finding.time, "killed"});
    const auto& failed = finding.failure;
    if (!failed || std::ranges::count(timeline_.refusals, failed->time, &RefusalMark::time) > 0)
      return;
    if (scope_.processes.size() > 1 || failed->process == first_) {
      timeline_.refusals.push_back(
          {failed->time, Describe(*failed), finding.severity == Severity::kNote});
    }
  }

  static std::string Describe(const FailedCall& failed) {
    // CUDA's names are too long for a chart.
    const bool is_errno = failed.status.of == Resource::Provider::kKernel;
    return CallName(failed.call) + (is_errno ? ": " + failed.error : " failed");
  }

  void DrawHost(const MemoryScope& memory) {
    const std::string& host = blame_.ledger().monitors[memory.place].host;
    timeline_.scope = memory.machine() ? host : fmt::format("cgroup {} on {}", memory.path, host);
    const MemoryMoment& moment = memory.peak;
    Limit({LimitName(memory), true, moment.limit, Less(moment.used, moment.job())});
    timeline_.outside_name = "the kernel and other programs, at the job's peak";
    LayerByProcess(blame_, memory, timeline_);
    Arrange(timeline_, "shared memory and the rest");
    timeline_.snapshot.holders = HostHolders(blame_, moment);
  }

  void DrawAccounts() {
    std::set<std::string> blamed;
    for (const size_t index : scope_.findings) {
      const Finding& finding = report_.findings[index];
      if (!finding.holders.empty()) blamed.insert(SiteKey(finding.holders[0].site));
    }
    const std::vector<Room> rooms = scope_.card               ? CardRooms(*scope_.card)
                                    : scope_.store != nullptr ? StoreRooms(*scope_.store)
                                                              : OwnRooms();
    const Room* nearest = nullptr;
    for (const Room& room : rooms) {
      const bool fits = room.in_bytes == timeline_.in_bytes || room.share() >= kCountMatters;
      if (room.limit != 0 && fits && (nearest == nullptr || room.share() > nearest->share()))
        nearest = &room;
    }
    if (nearest != nullptr) Limit(*nearest);
    LayerBySite(blame_, blamed, timeline_);
    // Each process is at its own high within a step, and a segment changes hands.
    if (nearest != nullptr && scope_.processes.size() > 1) Cap(timeline_, nearest->peak);
    Arrange(timeline_, "everything else");
    if (scope_.resource == resources::kHeap)
      timeline_.notes.emplace_back("The heap is sampled, so these are estimates.");
    TakeSnapshot();
  }

  void Limit(const Room& room) {
    timeline_.in_bytes = room.in_bytes;
    timeline_.limit = room.limit;
    timeline_.limit_name = room.name;
    timeline_.outside = std::min(room.outside, Less(room.limit, room.peak));
  }

  std::vector<Room> OwnRooms() {
    const Process& process = blame_.process(first_);
    timeline_.outside_name = "not traced";
    if (scope_.resource == resources::kGpuMemory) {
      timeline_.notes.emplace_back("This is the sum over all of the process's GPUs.");
      return {};
    }
    const Account& account = *FindAccount(process, scope_.resource);
    if (scope_.resource == resources::kFd && failure_ != nullptr) {
      return {{"the fd limit", false, failure_->scene->limits.fds, process.untraced_fds,
               account.peak.count}};
    }
    std::vector<Room> rooms;
    for (const Ceiling& ceiling : CeilingsOf(blame_, first_, scope_.resource)) {
      const Order by = ceiling.in_bytes ? Order::kByBytes : Order::kByCount;
      // A thread's stack is a mapping, and is in the chart of those.
      if (ceiling.in_bytes && !timeline_.in_bytes) continue;
      rooms.push_back({ceiling.name, ceiling.in_bytes, ceiling.limit,
                       Less(ceiling.level, Weight(account.live, by)), Weight(account.peak, by)});
    }
    return rooms;
  }

  std::vector<Room> StoreRooms(const ShmStore& store) {
    timeline_.scope = "/dev/shm on " + store.host;
    timeline_.outside_name = "other files, when it was fullest";
    // An account does not tell the two apart, and they have different limits.
    if (std::ranges::any_of(blame_.ledger().stores, [&](const ShmStore& other) {
          return other.host == store.host && other.device == format::kSystemVDevice &&
                 other.job_peak.bytes > store.job_peak.bytes / kSystemVMatters;
        })) {
      timeline_.scope = "/dev/shm and System V on " + store.host;
      return {};
    }
    if (!store.fullest) return {};
    const format::ShmSpace& space = *store.fullest;
    const Amount job = store.job_peak;
    return {{"/dev/shm's size", true, space.bytes,
             Less(Less(space.bytes, space.free_bytes), job.bytes), job.bytes},
            {"/dev/shm's inode limit", false, space.inodes,
             Less(Less(space.inodes, space.free_inodes), job.count), job.count}};
  }

  std::vector<Room> CardRooms(CardId id) {
    const Card& card = blame_.ledger().cards[id];
    timeline_.scope =
        fmt::format("GPU {} on {}", UseOf(blame_.process(first_), id)->ordinal, card.host);
    timeline_.outside_name = fmt::format("contexts and other processes, at the {}",
                                         failure_ != nullptr ? "failure" : "peak");
    const CardScene* scene = failure_ != nullptr ? failure_->scene->card.get() : card.peak.get();
    uint64_t outside = 0;
    if (scene != nullptr) {
      const CardTable table = TableOf(blame_, *scene, first_);
      outside = table.capacity - BytesIn(table, kFree);
      for (const CardUser& user : scene->users) {
        if (scope_.processes.contains(user.process)) outside = Less(outside, user.traced);
      }
    }
    return {
        {"the card's memory", true, card.capacity, outside, std::min(scope_.peak, card.capacity)}};
  }

  void Hold(ResourceId resource, const Holding& holding) {
    if (Weight(holding.amount, order()) == 0) return;
    timeline_.snapshot.holders.push_back(blame_.Holders(resource, {holding}, order())[0]);
  }

  void TakeSnapshot() {
    const bool gpu = scope_.resource == resources::kGpuMemory;
    if (failure_ != nullptr) timeline_.snapshot.failure = failure_->time;
    const CardScene* card = failure_ != nullptr ? failure_->scene->card.get()
                            : scope_.card       ? blame_.ledger().cards[*scope_.card].peak.get()
                                                : nullptr;
    if (card != nullptr) {
      for (const CardUser& user : card->users) {
        for (const Holding& tensor : user.tensors) Hold(resources::kTensor, tensor);
        for (const Holding& block : user.blocks) Hold(resources::kGpuMemory, block);
      }
    } else if (failure_ != nullptr) {
      for (const Holding& holding : failure_->scene->holdings) Hold(scope_.resource, holding);
    } else {
      timeline_.snapshot.own_peaks = scope_.processes.size() > 1;
      for (const ProcessId id : scope_.processes) {
        HoldPeak(id, scope_.resource);
        if (gpu) HoldPeak(id, resources::kTensor);
      }
    }
  }

  void HoldPeak(ProcessId id, ResourceId resource) {
    for (const Holding& holding : HoldingsOf(blame_.ledger(), id, resource, HeldAt::kPeak)) {
      if (holding.what != kCacheSegment) Hold(resource, holding);
    }
  }

  const Blame& blame_;
  const Report& report_;
  const TimelineScope& scope_;
  ProcessId first_;
  Timeline timeline_;
  const Failure* failure_ = nullptr;  // The first that was not recovered, or else the first.
};

}  // namespace

Timelines TimelinesOf(const Blame& blame, const Report& report, size_t most) {
  std::vector<const Failure*> leads;
  for (const Shortage shortage : {Shortage::kFds, Shortage::kShmSpace, Shortage::kGpuMemory})
    std::ranges::copy(blame.Leads(shortage), std::back_inserter(leads));
  Timelines timelines;
  std::map<ResourceId, size_t> counts;
  for (const TimelineScope& scope : TimelineScopes(blame.ledger(), report.findings)) {
    if (!Belongs(scope, report.subject)) continue;
    if (counts[scope.resource]++ >= most) {
      ++timelines.omitted[scope.resource];
    } else if (Timeline drawn = Drawing(blame, report, scope, leads).Draw();
               !drawn.layers.empty()) {
      timelines.shown.push_back(std::move(drawn));
    }
  }
  return timelines;
}

}  // namespace gputrace
