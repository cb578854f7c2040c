#include "tools/replay/nccl_logger.h"

#include <algorithm>

namespace gputrace {
namespace {

// Enough for every process group of a job that destroys them all as it ends.
constexpr size_t kClosedKept = 64;
constexpr size_t kFailuresKept = 32;
constexpr uint64_t kBuiltInReductions = 5;

// Each rank has its own handle for a reduction that the program defines, and all of those are sums.
NcclCall CallOf(const auto& record) {
  return {record.count,
          static_cast<uint32_t>(record.stack),
          static_cast<uint32_t>(record.peer),
          record.operation,
          static_cast<uint8_t>(record.datatype),
          static_cast<uint8_t>(record.reduction < kBuiltInReductions ? record.reduction : 0)};
}

NcclChannel ChannelOf(const NcclCall& call) {
  if (call.operation == NcclOp::kSend) return SendsTo(call.peer);
  return call.operation == NcclOp::kReceive ? ReceivesFrom(call.peer) : kCollectives;
}

void AddTo(NcclTotals& totals, uint64_t call, uint64_t stack, const NcclTotal& more) {
  totals[{static_cast<uint32_t>(call), static_cast<uint32_t>(stack)}] += more;
}

void Doubt(NcclMember& member, NcclTrust trust) { member.trust = std::max(member.trust, trust); }

}  // namespace

NcclLogger::NcclLogger(NcclLog& log) : log_(log), unrecovered_(!log.failures.empty()) {
  for (auto& [number, member] : log.members) {
    Index(member);
    if (member.comm.value == 0 && member.ended != 0) closed_.push_back(number);
  }
}

void NcclLogger::Index(NcclMember& member) {
  if (member.birth == NcclBirth::kUnseen) last_unseen_ = std::max(last_unseen_, member.number);
  if (member.comm.value != 0) latest_ = open_[member.comm.value] = &member;
}

NcclMember* NcclLogger::Numbered(uint64_t number) {
  const auto found = log_.members.find(number);
  return found != log_.members.end() ? &found->second : nullptr;
}

NcclMember* NcclLogger::Find(uint64_t comm) {
  const auto found = open_.find(comm);
  return comm != 0 && found != open_.end() ? found->second : nullptr;
}

NcclMember& NcclLogger::MemberOf(uint64_t comm, uint64_t time) {
  if (latest_ != nullptr && latest_->comm.value == comm) return *latest_;
  NcclMember*& member = open_[comm];
  if (member == nullptr) {
    member = &log_.members[++last_unseen_];
    member->number = last_unseen_;
    member->comm = {comm};
    member->birth = NcclBirth::kUnseen;
    member->phase = NcclPhase::kReady;
    member->trust = NcclTrust::kNone;
    member->began = time;
  }
  return *(latest_ = member);
}

NcclMember* NcclLogger::Current(uint64_t device) {
  const auto fits = [&](const NcclMember& member) {
    return member.ended == 0 && (device == 0 || member.device == 0 || member.device == device);
  };
  NcclMember* newest = nullptr;
  for (auto at = log_.members.rbegin(); at != log_.members.rend(); ++at) {
    NcclMember& member = at->second;
    if (!fits(member)) continue;
    if (member.phase == NcclPhase::kJoining) return &member;
    if (newest == nullptr) newest = &member;
  }
  return latest_ != nullptr && fits(*latest_) ? latest_ : newest;
}

void NcclLogger::Append(NcclMember& member, NcclChannel channel, const NcclCall& call,
                        uint64_t time) {
  if (member.trust != NcclTrust::kAll) return;
  const NcclSequence::Point& point = member.channels[channel].Append(call, time);
  if (watch) watch(member.number, channel, point);
}

void NcclLogger::Enter(uint64_t tid, uint64_t time, uint64_t call, uint64_t stack) {
  Add(tid, time, format::NcclKeptEntry{tid, call, stack, time});
}

void NcclLogger::Close(NcclMember& member) {
  if (Find(member.comm.value) == &member) open_.erase(member.comm.value);
  member.comm = {};
  latest_ = nullptr;
  if (std::ranges::count(closed_, member.number) == 0) closed_.push_back(member.number);
  if (closed_.size() <= kClosedKept) return;
  const auto oldest = std::ranges::min_element(
      closed_, {}, [&](uint64_t number) { return std::pair(Numbered(number)->ended, number); });
  const auto retired = log_.members.extract(*oldest);
  closed_.erase(oldest);
  absl::erase_if(open_, [&](const auto& entry) { return entry.second == &retired.mapped(); });
  for (const auto& [key, total] : retired.mapped().totals)
    AddTo(log_.other_totals, key.first, key.second, total);
  ++log_.retired;
}

[[gnu::flatten]] void NcclLogger::Add(uint64_t tid, uint64_t time,
                                      const format::NcclOperation& record, StackId stack) {
  Enter(tid, time, record.call, stack);
  NcclCall call = CallOf(record);
  call.stack = stack;
  const NcclTotal total = {call.operation, 1, call.Bytes(), record.captured != 0 ? 1U : 0U};
  if (record.comm.value == 0) return AddTo(log_.other_totals, record.call, stack, total);
  NcclMember& member = MemberOf(record.comm.value, time);
  AddTo(member.totals, record.call, stack, total);
  // NCCL drops an empty collective, but an empty send still needs its receive.
  if (call.count == 0 && !call.point_to_point()) return;
  if (call.count == 0) member.empties |= format::kNcclEmptiesMade;
  // A captured call runs whenever its graph does.
  if (record.captured == 0) return Append(member, ChannelOf(call), call, time);
  if (!call.point_to_point()) member.captured += call.Signature();
}

void NcclLogger::Add(uint64_t tid, uint64_t time, const format::NcclReturn&) {
  const auto entry = std::ranges::find(log_.entries, tid, &format::NcclKeptEntry::caller);
  if (entry == log_.entries.end()) return;
  if (unrecovered_) {
    const auto failed_here = [&](const NcclFailure& failure) {
      return failure.asynchronous == 0 && failure.call == entry->call &&
             failure.at >= entry->entered && failure.at <= time;
    };
    // An init returns before it has worked, and so may the end of a group.
    const NcclMember* busy = Current(0);
    const bool worked = std::ranges::none_of(log_.failures, failed_here) &&
                        (busy == nullptr || busy->phase != NcclPhase::kJoining);
    for (NcclFailure& failure : log_.failures) {
      if (worked && failure.call == entry->call && failure.stack == entry->stack)
        failure.recovered = 1;
    }
    unrecovered_ = std::ranges::count(log_.failures, 0U, &NcclFailure::recovered) != 0;
  }
  log_.entries.erase(entry);
}

void NcclLogger::Add(uint64_t tid, uint64_t time, const format::NcclInit& record) {
  Enter(tid, time, record.call, record.stack);
  if (record.birth != NcclBirth::kAll || record.rank == 0)
    AddTo(log_.other_totals, record.call, record.stack, {.calls = 1});
  format::NcclKeptMember made = {.number = record.number,
                                 .call = record.call,
                                 .stack = record.stack,
                                 .birth = record.birth,
                                 .lineage = record.id,
                                 .size = record.size,
                                 .rank = record.rank,
                                 .device = record.device,
                                 .began = time,
                                 .empties = format::kNcclEmptiesCounted};
  if (record.birth == NcclBirth::kSplit || record.birth == NcclBirth::kShrink) {
    NcclMember& parent = MemberOf(record.parent.value, time);
    uint64_t split = 0;
    if (record.birth == NcclBirth::kSplit) {
      Append(parent, kSplits,
             {.stack = static_cast<uint32_t>(record.stack), .operation = NcclOp::kSplit}, time);
      split = parent.Sequence(kSplits).length();
      if (record.id == 0) return;
    }
    // Splits are told apart by their order, which only a parent that is still counted has.
    const bool named = parent.lineage != 0 && (split == 0 || parent.trust == NcclTrust::kAll);
    made.lineage = named ? MixNcclHash(MixNcclHash(parent.lineage, split), record.id) : 0;
    made.parent_lineage = parent.lineage;
    made.device = parent.device;
  }
  if (made.lineage == 0) made.trust = NcclTrust::kNone;
  Add(tid, time, made);
}

void NcclLogger::Add(uint64_t tid, uint64_t time, const format::NcclStep& record) {
  if (record.action != NcclAction::kGroupStart) Enter(tid, time, record.call, record.stack);
  AddTo(log_.other_totals, record.call, 0, {.calls = 1});
  if (record.action == NcclAction::kSimulate) {
    for (const auto& [comm, member] : open_) Doubt(*member, NcclTrust::kNone);
  }
  NcclMember* member = Find(record.comm.value);
  if (member == nullptr || record.action < NcclAction::kFinalize) return;
  if (member->ended == 0) member->ended = time;
  member->ending = record.action;
  if (record.action != NcclAction::kFinalize) Close(*member);
}

void NcclLogger::Add(uint64_t, uint64_t time, const format::NcclState& record) {
  NcclMember* member = Numbered(record.number);
  if (member == nullptr || member->ended != 0) return;
  if (record.comm.value != 0 && member->comm.value == 0) {
    NcclMember* stale = Find(record.comm.value);
    if (stale != nullptr) {
      // It cannot be told which of the two the calls on this handle are for.
      Doubt(*stale, NcclTrust::kUntilError);
      Doubt(*member, NcclTrust::kNone);
      if (stale->ended == 0) stale->ended = time;
      Close(*stale);
    }
    member->comm = record.comm;
    latest_ = open_[record.comm.value] = member;
  }
  if (record.size != 0) std::tie(member->size, member->rank) = std::pair(record.size, record.rank);
  if (record.device != 0) member->device = record.device;
  if (record.status == format::kNcclInProgress) return;
  member->phase = record.status == 0 ? NcclPhase::kReady : NcclPhase::kFailed;
  if (record.status != 0) {
    member->ended = time;
    return Close(*member);
  }
  // A communicator that was begun after a failure, and works, is the job's way past it.
  for (NcclFailure& failure : log_.failures) {
    if (failure.at <= member->began) failure.recovered = 1;
  }
}

void NcclLogger::Add(uint64_t tid, uint64_t time, const format::NcclError& record) {
  NcclMember* member = Find(record.comm.value);
  const auto entry = std::ranges::find(log_.entries, tid, &format::NcclKeptEntry::caller);
  uint64_t entered = entry != log_.entries.end() ? entry->entered : time;
  for (const auto& [number, other] : log_.members) {
    const bool joining = other.phase == NcclPhase::kJoining && other.ended == 0;
    if (joining && (member == nullptr || member == &other))
      entered = std::min(entered, other.began);
  }
  // The failed call, or its whole group, was not enqueued, and what follows is out of step with it.
  if (record.asynchronous == 0 && member != nullptr) Doubt(*member, NcclTrust::kUntilError);
  Add(tid, time,
      format::NcclKeptError{record.call, record.stack, record.status,
                            member != nullptr ? member->number : 0, record.asynchronous, entered,
                            time, 1, 0, record.message});
}

void NcclLogger::Add(uint64_t, uint64_t, const format::NcclKeptMember& record) {
  if (log_.members.contains(record.number)) return;
  NcclMember& member = log_.members[record.number];
  static_cast<format::NcclKeptMember&>(member) = record;
  Index(member);
  if (record.comm.value == 0 && record.ended != 0) Close(member);
}

void NcclLogger::Add(uint64_t, uint64_t, const format::NcclKeptTotal& record) {
  NcclMember* member = Numbered(record.number);
  AddTo(member != nullptr ? member->totals : log_.other_totals, record.call, record.stack,
        {record.operation, record.calls, record.bytes, record.captured});
}

void NcclLogger::Add(uint64_t, uint64_t, const format::NcclPoint& record) {
  if (NcclMember* member = Numbered(record.number))
    member->channels[record.channel].Insert(
        {record.position, record.hash, record.at, CallOf(record)});
}

void NcclLogger::Add(uint64_t, uint64_t, const format::NcclKeptError& record) {
  auto known = std::ranges::find_if(log_.failures, [&](const NcclFailure& failure) {
    return failure.call == record.call && failure.stack == record.stack &&
           failure.status == record.status;
  });
  if (known == log_.failures.end() && log_.failures.size() >= kFailuresKept) --known;
  NcclFailure failure = {record, std::string(record.message)};
  failure.message = {};
  unrecovered_ = true;
  if (known == log_.failures.end()) return log_.failures.push_back(std::move(failure));
  // A failed group is told once for each of its communicators.
  const bool same_call = record.asynchronous == 0 && known->entered == record.entered;
  failure.repeats = known->repeats + (same_call ? 0 : record.repeats);
  *known = std::move(failure);
}

void NcclLogger::Add(uint64_t, uint64_t, const format::NcclKeptEntry& record) {
  const auto entry = std::ranges::find(log_.entries, record.caller, &format::NcclKeptEntry::caller);
  (entry != log_.entries.end() ? *entry : log_.entries.emplace_back()) = record;
}

void NcclLogger::Add(uint64_t, uint64_t, const format::NcclRetired& record) {
  log_.retired += record.count;
}

}  // namespace gputrace
