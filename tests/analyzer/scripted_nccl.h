// The ranks of a job, scripted as the NCCL hooks would record them.
#pragma once

#include <csignal>

#include "tests/analyzer/scripted_run.h"
#include "tools/views/subjects.h"

namespace gputrace {

inline constexpr uint64_t kWorld = 0x7f0000001000;
inline constexpr uint8_t kInitLine = 3;
inline constexpr uint8_t kLoopLine = 10;

class ScriptedRank {
 public:
  using Op = format::NcclOperation;

  ScriptedRank(Script& script, Script& launcher, int rank, int size)
      : script_(script), launcher_(launcher), rank_(rank), size_(size) {
    const std::string environment =
        "RANK=" + std::to_string(rank) + '\0' + "WORLD_SIZE=" + std::to_string(size) + '\0';
    script_.Write(format::Process{.environment = environment});
  }

  Script& script() { return script_; }

  // Returns the init's number.
  uint64_t Enter(format::NcclInit init, uint8_t line = kInitLine) {
    const bool split = init.birth == format::NcclBirth::kSplit;
    init.call = script_.Call(split ? "ncclCommSplit" : "ncclCommInitRank", format::kNcclComm);
    init.stack = script_.Line(line);
    init.number = ++inits_;
    script_.Write(init);
    return init.number;
  }
  uint64_t EnterWorld(uint64_t id = 1) { return Enter({.id = id, .size = size_, .rank = rank_}); }

  void Join(uint64_t comm, format::NcclInit init, uint64_t size, uint64_t rank) {
    script_.Write(format::NcclState{Enter(init), {comm}, 0, size, rank});
    script_.Write(format::NcclReturn{});
  }
  void Join(uint64_t comm, uint64_t id, uint64_t size, uint64_t rank) {
    Join(comm, {.id = id, .size = size, .rank = rank}, size, rank);
  }
  void Join() { Join(kWorld, 1, size_, rank_); }

  // What `op` leaves out is that of an all-reduce of 128 floats on the world.
  void Call(Op op = {}, uint8_t line = kLoopLine) {
    op.call = script_.Call("ncclAllReduce", format::kNcclCall);
    op.stack = script_.Line(line);
    if (op.comm.value == 0) op.comm = {kWorld};
    if (op.operation == format::NcclOp::kNone) op.operation = format::NcclOp::kAllReduce;
    if (op.count == 0) op.count = 128;
    if (op.datatype == 0) op.datatype = 7;
    script_.Write(op);
    script_.Write(format::NcclReturn{});
  }
  void Steps(int count, uint64_t comm = kWorld) {
    for (int step = 0; step < count; ++step) Call({.comm = {comm}});
  }

  void End(format::NcclAction action, uint64_t comm = kWorld) {
    script_.Write(format::NcclStep{script_.Call("ncclCommDestroy"), 0, action, {comm}});
    script_.Write(format::NcclReturn{});
  }
  void Exit(int status = 0) { script_.Exit(status); }
  void Kill(uint64_t signal) { launcher_.Write(format::Ended{0, script_.header().pid, 1, signal}); }
  void Vanish() { launcher_.Write(format::Ended{0, script_.header().pid}); }

 private:
  Script& script_;
  Script& launcher_;
  uint64_t rank_;
  uint64_t size_;
  uint64_t inits_ = 0;
};

// Only the first `traced` of its ranks leave a trace.
class ScriptedJob : public ScriptedRun {
 public:
  explicit ScriptedJob(int size, int traced = INT32_MAX) : launcher(Start(9)) {
    for (int rank = 0; rank < std::min(size, traced); ++rank)
      ranks.emplace_back(Start(100 + rank, 9), launcher, rank, size);
  }

  ScriptedRank& operator[](int rank) { return ranks[rank]; }

  void Train(int steps) {
    for (ScriptedRank& rank : ranks) rank.Join();
    for (ScriptedRank& rank : ranks) rank.Steps(steps);
  }
  void KillAll(int signal) {
    for (ScriptedRank& rank : ranks) rank.Kill(signal);
  }

  Report Diagnose(Subject subject = Subject::kEverything) { return ReportOn(Replay(), subject); }

  static Report ReportOn(const Ledger& ledger, Subject subject = Subject::kEverything) {
    ScriptedStacks stacks(ledger);
    return BuildReport(ledger, stacks, subject, false);
  }

  Script& launcher;
  std::deque<ScriptedRank> ranks;
};

// "error count, ranks 2, lines 11 10", for each finding.
inline std::string Verdict(const Report& report) {
  static constexpr std::array kSeverities = {"note", "warning", "error"};
  std::string text;
  for (const Finding& finding : report.findings) {
    text += (text.empty() ? "" : "; ") +
            std::string(kSeverities[static_cast<size_t>(finding.severity)]) + " " +
            std::string(finding.cause->name) + ", ranks";
    for (const int rank : finding.ranks) text += " " + std::to_string(rank);
    text += ", lines";
    for (const Holder& holder : finding.holders) text += " " + std::to_string(holder.site.line);
  }
  return text;
}

inline bool HasGap(const Report& report, std::string_view words) {
  return std::ranges::any_of(
      report.gaps, [&](const std::string& gap) { return gap.find(words) != std::string::npos; });
}

}  // namespace gputrace
