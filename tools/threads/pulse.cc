#include "tools/threads/pulse.h"

#include <sys/syscall.h>

#include <algorithm>

#include "absl/hash/hash.h"
#include "tools/ledger/time.h"
#include "tools/symbolize/ownership.h"
#include "tools/system/processor.h"

namespace gputrace::inspect {
namespace {

constexpr uint64_t kGlanceCache = 128 << 10;
constexpr size_t kStatesRemembered = 32;
constexpr size_t kMostCodes = 4096;
constexpr size_t kMostThreadsFollowed = 64;
constexpr uint64_t kMostVariablesHashed = 256;
// A loop that polls takes a few new pages too, and a heartbeat sends a few bytes.
constexpr uint64_t kFaultsOfWork = 64;
constexpr uint64_t kBytesOfWork = 256 << 10;

uint64_t Stirred(uint64_t hash, uint64_t word) {
  return absl::Hash<std::pair<uint64_t, uint64_t>>()({hash, word});
}

// Returns whether it is new.
bool Remember(std::deque<uint64_t>& states, uint64_t state) {
  if (std::ranges::count(states, state) != 0) return false;
  if (states.size() == kStatesRemembered) states.pop_front();
  states.push_back(state);
  return true;
}

// 0 for any other call.
uint64_t TimeoutOfPoll(const BlockedCall& call, Remote* remote) {
  if (call.number == SYS_poll) return static_cast<uint32_t>(call.arguments[2]) * kMillisecond;
  if (call.number != SYS_ppoll || remote == nullptr) return 0;
  const auto time = remote->memory().Read<timespec>(call.arguments[2]);
  return time.tv_sec * kSecond + time.tv_nsec;
}

}  // namespace

Remote* Pulse::remote() {
  // A wrapper may still load Python, and one that is starting has no modules yet.
  if ((remote_ == nullptr || remote_->python() == nullptr) && glances_ >= next_opening_) {
    next_opening_ = 2 * glances_ + 1;
    auto opened = Remote::Open(pid_, kGlanceCache);
    remote_ = opened.ok() ? *std::move(opened) : nullptr;
  }
  if (remote_ != nullptr) remote_->memory().Forget();
  return remote_.get();
}

const Pulse::Code& Pulse::CodeAt(Address frame) {
  const Interpreter& python = *remote_->python();
  const Address code = CodeOf(python, frame);
  if (codes_.size() > kMostCodes) codes_.clear();
  const auto [entry, added] = codes_.try_emplace(code);
  if (added && code != 0) {
    const Address names = python.memory().Read(code + python.heap().variables.names);
    entry->second = {IsStandardLibrary(DescribeCode(python, code).file),
                     std::min(python.Length(names), kMostVariablesHashed)};
  }
  return entry->second;
}

// An object's first words have a number's value and a collection's length. A counter's objects take
// turns at the same two addresses.
uint64_t Pulse::HashVariables(Address frame, bool with_globals) {
  const Interpreter& python = *remote_->python();
  const PythonVariablesLayout& layout = python.heap().variables;
  Memory& memory = python.memory();
  uint64_t hash = 0;
  const auto add = [&](Address object) {
    hash = Stirred(hash, object);
    if (!LooksLikePointer(object)) return;
    const Address body = python.At(object, BodyOffset{0});
    hash = Stirred(hash, memory.Read(body));
    if (python.Number(object)) hash = Stirred(hash, memory.Read<uint32_t>(body + kWord));
  };
  for (uint64_t i = 0, count = CodeAt(frame).variables; i < count; ++i)
    add(memory.Read(frame + layout.slots + i * kWord) & ~kReferenceTags);
  const Address globals = memory.Read(frame + layout.globals);
  if (with_globals || memory.Read(frame + layout.locals_dict) == globals)
    python.ForEachItem(globals, [&](Address /*name*/, Address value) { add(value); });
  return hash;
}

// The places of its frames come first, which are cheap to read and new at most glances.
bool Pulse::IsInNewState(PythonThread& python, Thread& thread) {
  const Interpreter& interpreter = *remote_->python();
  ReadFrames(interpreter, python, kDeepestPythonStack);
  const auto own = std::ranges::find_if_not(
      python.frames, [&](Address frame) { return CodeAt(frame).of_standard_library; });
  if (own == python.frames.end()) return Remember(thread.states, 0);
  const auto instruction = [&](Address frame) -> uint64_t {
    return interpreter.memory().Read<uint32_t>(frame + interpreter.layout().frame.instruction);
  };
  const uint64_t before = std::exchange(thread.instruction, instruction(*own));
  uint64_t state = Stirred(CodeOf(interpreter, *own), CurrentLine(interpreter, *own));
  for (const Address frame : std::span(own + 1, python.frames.end()))
    state = Stirred(Stirred(state, CodeOf(interpreter, frame)), instruction(frame));
  if (Remember(thread.states, state)) return true;
  for (const Address frame : std::span(own, python.frames.end())) {
    if (!CodeAt(frame).of_standard_library)
      state = Stirred(state, HashVariables(frame, frame == *own));
  }
  thread.loops |= before != thread.instruction;
  return Remember(thread.states, state);
}

void Pulse::Glance(pid_t tid, PythonThread* python, uint64_t now) {
  const auto state = TaskState::Of(pid_, tid);
  if (!state) return static_cast<void>(threads_.erase(tid));
  const auto [entry, added] = threads_.try_emplace(tid);
  Thread& thread = entry->second;
  const bool woke = std::exchange(thread.waits, state->waits) != state->waits;
  if (!added && !woke && state->state != 'R') return;
  // To be stopped is to wake once more.
  if (!added && state->stopped()) return;

  const uint64_t woke_before = std::exchange(thread.woke_at, added ? 0 : now);
  const TaskWork before = std::exchange(thread.work, TaskWork::Of(pid_, tid));
  bool moved = added || thread.work.bytes != before.bytes ||
               thread.work.faults > before.faults + kFaultsOfWork;
  if (!moved && python != nullptr) moved = IsInNewState(*python, thread);
  if (!moved && woke) {
    // What nothing but its aim can end has ended, and been begun again.
    const auto call = BlockedCall::Of(pid_, tid);
    moved = call ? !call->timed() : python == nullptr;
    // So has a poll that woke long before its timeout, as for each piece of a download.
    if (call && call->timed())
      moved |= 2 * (now - woke_before) < TimeoutOfPoll(*call, remote_.get());
    if (call && python == nullptr)
      moved |= Remember(thread.states, Stirred(call->stack_pointer, call->address));
  }
  if (moved) static_cast<Beat&>(thread) = {now};
}

void Pulse::Take(uint64_t now) {
  ++glances_;
  const uint64_t time = ProcessorTimeOf(pid_).value_or(now);
  const bool slept = std::exchange(processor_time_, time) == time;
  // The other threads need a first glance too.
  if (slept && threads_.contains(pid_) && others_followed_) return;

  // While it waits for a disk or a file server, so might a reader of its memory.
  const bool on_disk = TaskState::Of(pid_, pid_).value_or(TaskState()).state == 'D';
  Remote* process = on_disk ? nullptr : remote();
  std::map<pid_t, PythonThread> python;
  if (process != nullptr) python = process->PythonThreads();
  Glance(pid_, python.contains(pid_) ? &python[pid_] : nullptr, now);
  const auto main = threads_.find(pid_);
  if (main == threads_.end()) return;
  // Other threads may be sending or saving what it waits for.
  const uint64_t bytes = BytesMovedBy(pid_);
  if (bytes - std::exchange(bytes_, bytes) > kBytesOfWork) static_cast<Beat&>(main->second) = {now};

  others_followed_ = main->second.moved_at != now;
  std::erase_if(threads_, [&](const auto& thread) {
    return thread.first != pid_ && (!others_followed_ || !python.contains(thread.first));
  });
  if (!others_followed_) return;
  for (auto& [tid, thread] : python) {
    if (tid != pid_ && (threads_.contains(tid) || threads_.size() < kMostThreadsFollowed))
      Glance(tid, &thread, now);
  }
}

const Pulse::Beat* Pulse::BeatOf(pid_t tid) const {
  const auto found = threads_.find(tid);
  return found != threads_.end() ? &found->second : nullptr;
}

uint64_t Pulse::StillThreads(uint64_t now, uint64_t least) const {
  uint64_t sum = 0;
  for (const auto& [tid, thread] : threads_) {
    if (now - thread.moved_at >= least) sum = Stirred(Stirred(sum, tid), thread.moved_at);
  }
  return sum;
}

}  // namespace gputrace::inspect
