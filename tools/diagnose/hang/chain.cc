#include "tools/diagnose/hang/chain.h"

#include <algorithm>

#include "tools/ledger/nccl.h"

namespace gputrace {
namespace {

using End = Chain::End;

// The monitor records none that is shorter.
constexpr Time kShortestStillness = 2 * kSecond;
// Glances at two processes, and the clocks of two hosts, can be so far apart.
constexpr Time kSameMoment = 3 * kSecond;
// A monitor that has not sampled for this long is gone, and would not have told that it moved.
constexpr Time kMonitorGone = 30 * kSecond;
// A pool's other workers may go on for so long after one has died.
constexpr Time kLongestAfterLoss = 600 * kSecond;
constexpr size_t kLongestChain = 200;

Stop ThreadOf(const Stop& beside, const ThreadStack& thread, Time moment) {
  const bool still = thread.still != 0 && !beside.stall->moving;
  return {beside.process, beside.stall, &thread,
          still ? std::max<Time>(thread.still + moment - beside.stall->seen, 1) : 0};
}

}  // namespace

std::vector<Stillness> StillnessesOf(const Process& process) {
  std::vector<Stillness> all;
  for (const Stall& stall : process.stalls.latest) {
    const Time watched = std::max(process.memory.last_sampled, stall.seen);
    if (!stall.ended && process.ending.time > watched + kMonitorGone) continue;
    Stillness still = {&stall, stall.since,
                       stall.ended.value_or(std::max(process.ending.time, stall.seen))};
    if (process.last_gpu_work <= still.until)
      still.since = std::max(still.since, process.last_gpu_work);
    if (still.length() >= kShortestStillness / 2) all.push_back(still);
  }
  return all;
}

Chains::Chains(const Blame& blame, Stands& stands, Time moment)
    : blame_(blame), stands_(stands), moment_(moment) {
  for (ProcessId id = 0; id < blame.ledger().processes.size(); ++id) {
    const Process& process = blame.process(id);
    if (process.successor || process.start > moment) continue;
    children_[process.parent ? std::optional(blame.ledger().LastImage(*process.parent))
                             : std::nullopt]
        .push_back(id);
    by_pid_[{process.memory.place, process.pid}] = id;
  }
}

const std::vector<ProcessId>& Chains::ChildrenOf(std::optional<ProcessId> id) const {
  static const std::vector<ProcessId> kNone;
  const auto found = children_.find(id);
  return found != children_.end() ? found->second : kNone;
}

bool Chains::IsThere(ProcessId id) const {
  const Ending& ending = blame_.process(id).ending;
  return !ending.over() || ending.time >= moment_ - kShortestStillness / 2;
}

Stop Chains::StopOf(ProcessId id) const {
  const Process& process = blame_.process(id);
  for (const Stillness& still : StillnessesOf(process)) {
    if (still.since < moment_ - kShortestStillness / 2 && still.until >= moment_ - kSameMoment)
      return {id, still.stall, still.stall->main(), std::min(still.until, moment_) - still.since};
  }
  const std::optional<Stall>& glimpse = process.stalls.glimpse;
  return glimpse ? Stop{id, &*glimpse, glimpse->main()} : Stop{id};
}

bool Chains::MeetsRanks(ProcessId id, const Stand& stand) const {
  const auto& nccl = blame_.ledger().nccl;
  return stand.awaited == Awaited::kCollective ||
         (stand.awaited == Awaited::kGpu && nccl != nullptr && nccl->logs.contains(id));
}

// The topmost process of each other rank. Without a launcher, ranks are siblings.
std::vector<ProcessId> Chains::PeersOf(ProcessId id) const {
  const Process& own = blame_.process(id);
  std::map<int, ProcessId> ranks;
  std::vector<ProcessId> peers;
  for (const auto& [parent, children] : children_) {
    for (const ProcessId other : children) {
      const Process& process = blame_.process(other);
      if (own.rank) {
        const bool top = !parent || blame_.process(*parent).rank != process.rank;
        if (process.rank && process.rank != own.rank && top) {
          ProcessId& known = ranks.try_emplace(*process.rank, other).first->second;
          if (!IsThere(known)) known = other;
        }
      } else if (other != id && process.parent == own.parent &&
                 (blame_.HasLoaded(other, "libtorch") || blame_.HasLoaded(other, "libmpi") ||
                  blame_.HasLoaded(other, "libnccl"))) {
        peers.push_back(other);
      }
    }
  }
  for (const auto& [rank, other] : ranks) peers.push_back(other);
  return peers;
}

// Native threads count only for a wait inside a library, which may be for its own pool.
void Chains::AddThreads(const Stop& beside, const Stand& waiter, std::vector<Lead>& leads) {
  for (const ThreadStack& thread : beside.stall->threads) {
    if (&thread == beside.thread) continue;
    const Stand& stand = stands_.Of(beside.process, thread);
    Stop stop = ThreadOf(beside, thread, moment_);
    const bool held_up = waiter.for_autograd && thread.name.starts_with("pt_autograd") &&
                         (stand.awaited == Awaited::kCollective || stand.awaited == Awaited::kGpu);
    if (held_up) stop.still = beside.still;
    if (stand.python ? stand.awaited != Awaited::kTask
                     : held_up || (thread.busy && !waiter.detail.empty()))
      leads.push_back({stop, held_up});
  }
}

void Chains::AddProcess(ProcessId id, bool certain, std::vector<Lead>& leads) {
  if (!IsThere(id)) return;
  const Stop stop = StopOf(id);
  if (stop.still == 0 || stop.thread == nullptr ||
      stands_.Of(id, *stop.thread).awaited != Awaited::kTask) {
    leads.push_back({stop, certain});
  }
}

// As does the helper that srun leaves to clean up after it, whom nobody waits for.
bool Chains::AwaitsWordFrom(ProcessId id, const Process& writer) {
  const Stop stop = StopOf(id);
  return stop.thread != nullptr && stands_.Of(id, *stop.thread).awaited == Awaited::kPipe &&
         std::ranges::count(stop.thread->peers, writer.pid) != 0;
}

std::vector<Chains::Lead> Chains::LeadsOf(const Stop& stop, const Stand& stand) {
  const Process& process = blame_.process(stop.process);
  const ThreadStack& own = *stop.thread;
  std::vector<Lead> leads;
  for (const ThreadStack& thread : stop.stall->threads) {
    if (own.holder == 0 || std::ranges::count(thread.ids, own.holder) == 0) continue;
    Stop holder = ThreadOf(stop, thread, moment_);
    // Nobody follows a native thread.
    if (thread.stack != 0 && !stands_.Of(stop.process, thread).python && !thread.busy)
      holder.still = stop.still;
    return {{holder, true}};
  }
  const bool by_pid = stand.awaited == Awaited::kChild || stand.awaited == Awaited::kPipe ||
                      stand.awaited == Awaited::kReader || stand.awaited == Awaited::kFileLock;
  for (const uint32_t pid : by_pid ? own.peers : std::vector<uint32_t>()) {
    const auto peer = by_pid_.find({process.memory.place, pid});
    if (peer == by_pid_.end()) {
      leads.push_back({{stop.process}});  // It is not traced, so it may well be moving.
    } else if (peer->second == stop.process) {
      AddThreads(stop, stand, leads);
    } else {
      AddProcess(peer->second, !own.timed || stand.awaited == Awaited::kChild, leads);
      // Another of its threads may serve the pipe.
      const Stop other = StopOf(peer->second);
      if (stand.awaited != Awaited::kChild && other.still != 0) AddThreads(other, {}, leads);
    }
  }
  if (by_pid && (stand.awaited != Awaited::kChild || !own.peers.empty())) return leads;

  const bool waits_within = stand.awaited == Awaited::kLock || stand.awaited == Awaited::kEvent ||
                            stand.awaited == Awaited::kThread ||
                            stand.awaited == Awaited::kWorker || stand.awaited == Awaited::kBatch ||
                            stand.awaited == Awaited::kThreadPool;
  if (waits_within) AddThreads(stop, stand, leads);
  // A shell, `timeout` or mpirun waits for its children in whatever way.
  const bool wraps = process.python_version == 0 && stop.thread == stop.stall->main() &&
                     stand.awaited != Awaited::kNothing && stand.awaited != Awaited::kSpin;
  const bool for_children = stand.for_children || stand.awaited == Awaited::kChild;
  if (for_children || wraps) {
    for (const ProcessId child : ChildrenOf(stop.process)) {
      if (for_children || !AwaitsWordFrom(child, process))
        AddProcess(child, stand.awaited == Awaited::kChild || wraps, leads);
    }
  }
  if (own.wait == format::Wait::kSharedLock && blame_.IsWorker(stop.process)) {
    const ProcessId parent = blame_.ledger().LastImage(*process.parent);
    AddProcess(parent, false, leads);
    for (const ProcessId sibling : ChildrenOf(parent)) {
      if (sibling != stop.process) AddProcess(sibling, false, leads);
    }
  }
  return leads;
}

Chain Chains::EndAt(const Stop& stop, const Stand& stand, bool needed) {
  const Process& process = blame_.process(stop.process);
  Chain chain = {End::kStuck, {stop}};
  if (stand.for_children || stand.awaited == Awaited::kPipe) {
    for (const ProcessId child : ChildrenOf(stop.process)) {
      const Process& worker = blame_.process(child);
      if (!IsThere(child) && worker.ending.failed() && worker.python_version != 0 &&
          worker.ending.time > moment_ - stop.still - kLongestAfterLoss) {
        chain.lost = child;
      }
    }
  }
  const bool serves = stop.stall->listens && !process.rank && !needed;
  const bool patient = stop.thread->timed && !needed && !chain.lost;
  switch (stand.awaited) {
    case Awaited::kTime:
      if (!needed) chain.end = End::kMoves;
      break;
    case Awaited::kLock:
    case Awaited::kEvent:
    case Awaited::kPipe:
      if (serves || patient) chain.end = End::kMoves;
      break;
    case Awaited::kNetwork:
      if (serves) chain.end = End::kMoves;
      break;
    case Awaited::kUnknown:
    case Awaited::kNothing:
    case Awaited::kTask:
    case Awaited::kClient:
    case Awaited::kInput:
    case Awaited::kChild:
      chain.end = End::kMoves;
      break;
    default:
      break;
  }
  return chain;
}

Chain Chains::ToOtherRanks(const Stop& stop) {
  if (std::exchange(among_ranks_, true)) return {End::kMeeting, {stop}};
  const auto gravity = [](End end) {
    return end == End::kMeeting ? 0 : end == End::kMoves ? 1 : 2;
  };
  Chain worst = {End::kMeeting};
  std::vector<Stop> ranks;
  std::optional<ProcessId> lost;
  for (const ProcessId peer : PeersOf(stop.process)) {
    if (!IsThere(peer)) lost = peer;
    const auto chain = IsThere(peer) ? Follow({StopOf(peer), true}, true) : std::nullopt;
    if (!chain) continue;
    ranks.push_back(chain->stops[0]);
    if (gravity(chain->end) > gravity(worst.end)) worst = *chain;
  }
  worst.stops.push_back(stop);
  worst.ranks = std::move(ranks);
  worst.needed = true;
  if (worst.end == End::kMeeting) worst.lost = lost;
  return worst;
}

Chain Chains::Onward(const Stop& stop, const Stand& stand, bool needed) {
  needed |= stand.awaited == Awaited::kBatch;
  std::optional<Chain> best;
  std::vector<Stop> bystanders;
  for (const Lead& lead : LeadsOf(stop, stand)) {
    // While ranks wait, a thread that only ticks along beside this one is not what holds them up.
    const bool beside =
        !lead.certain && lead.to.process == stop.process && lead.to.thread != nullptr;
    auto chain = Follow(lead, needed && !beside);
    if (!chain) continue;
    const Stop& end = chain->stops[0];
    if (chain->end == End::kMoves) {
      if (needed && beside && end.thread != nullptr && !end.thread->busy) continue;
      best = std::move(chain);
      break;
    }
    // One that has nothing to do may be waiting for this one.
    const Stand& last = stands_.Of(end.process, *end.thread);
    const bool idle = chain->end == End::kStuck && !lead.certain && !chain->lost &&
                      (last.awaited == Awaited::kEvent || last.awaited == Awaited::kPipe) &&
                      stand.awaited != Awaited::kBatch && stand.awaited != Awaited::kWorker;
    if (!idle && !best) {
      best = std::move(chain);
    } else if (last.own_code) {
      bystanders.push_back(end);
    }
  }
  if (best) {
    best->stops.push_back(stop);
  } else {
    best = EndAt(stop, stand, needed);
  }
  best->needed |= needed;
  if (best->end != End::kMoves) std::ranges::copy(bystanders, std::back_inserter(best->bystanders));
  return *std::move(best);
}

// Nothing if the lead adds nothing to what is known.
std::optional<Chain> Chains::Follow(const Lead& lead, bool needed) {
  const Stop& stop = lead.to;
  if (stop.still == 0 || stop.thread == nullptr || path_.size() == kLongestChain)
    return Chain{End::kMoves, {stop}};
  if (const auto again = std::ranges::find(path_, stop.thread, &Step::thread);
      again != path_.end()) {
    if (!lead.certain ||
        !std::all_of(again + 1, path_.end(), [](const Step& step) { return step.certain; }))
      return std::nullopt;
    return Chain{
        .end = End::kCircle, .stops = {stop}, .circle = static_cast<size_t>(path_.end() - again)};
  }
  if (!visited_.insert(stop.thread).second) return std::nullopt;
  const Stand& stand = stands_.Of(stop.process, *stop.thread);
  if (stand.awaited == Awaited::kContinuation) return Chain{End::kStuck, {stop}};
  path_.push_back({stop.thread, lead.certain});
  Chain chain = MeetsRanks(stop.process, stand) ? ToOtherRanks(stop) : Onward(stop, stand, needed);
  path_.pop_back();
  return chain;
}

Chain Chains::From(ProcessId id) {
  visited_.clear();
  among_ranks_ = false;
  Chain chain = Follow({StopOf(id)}, false).value_or(Chain());
  // The stop that closes a circle comes again.
  if (chain.end == End::kCircle) chain.stops.erase(chain.stops.begin());
  return chain;
}

}  // namespace gputrace
