// What the diagnoses share: from stacks to sites, from holdings to holders, from a failure to the
// beginnings of a finding.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/diagnose/ledger_index.h"
#include "tools/diagnose/report.h"
#include "tools/ledger/live_holdings.h"

namespace gputrace {

enum class Order { kByCount, kByBytes };

inline uint64_t Weight(const Amount& amount, Order order) {
  return order == Order::kByCount ? amount.count : amount.bytes;
}

class Blame {
 public:
  Blame(const Ledger& ledger, StackSource& stacks, std::vector<SuppressionRule> rules = {})
      : ledger_(ledger), index_(ledger), stacks_(stacks), rules_(std::move(rules)) {}

  const Ledger& ledger() const { return ledger_; }
  const LedgerIndex& index() const { return index_; }
  const Process& process(ProcessId id) const { return ledger_.processes[id]; }
  const std::vector<SuppressionRule>& rules() const { return rules_; }
  std::vector<Frame> FramesOf(StackId stack) const { return stacks_.FramesOf(stack); }
  const Origin& OriginOf(StackId stack) const { return stacks_.OriginOf(stack); }
  NativeCall NativeCallOf(StackId stack) const { return stacks_.NativeCallOf(stack); }
  std::string ModuleOf(StackId stack) const { return stacks_.ModuleOf(stack); }
  Site SiteAt(const Frame& frame) const { return stacks_.SiteAt(frame); }

  // With none of the user's code on the stack, the line that started the process stands in.
  Site SiteOf(Act act) const;

  // Holdings of one process, site and sort are one holder. The largest comes first.
  std::vector<Holder> Holders(ResourceId resource, const std::vector<Holding>& holdings,
                              Order order) const;

  bool BeforeAttach(ProcessId id, bool inherited, StackId stack) const {
    return process(id).began_mid_life && inherited && stack == 0;
  }

  // Whether the process has a library whose file's name starts so.
  bool HasLoaded(ProcessId id, std::string_view prefix) const;
  // The job that the process descends from, as its last image.
  ProcessId RootOf(ProcessId id) const;

  // "pid 4211", with its rank and host where there are several.
  std::string Who(ProcessId id) const;
  std::string Pid(ProcessId id) const;  // Without the rank.

  // The first failure of each episode of a shortage. If that one was recovered and the process then
  // failed, the first that was not.
  std::vector<const Failure*> Leads(Shortage shortage) const;

  // Whether the job got past it.
  bool Survived(const Failure& failure) const;

  // Whether the work went on for too long after it to be a way out of an error. It may have cost
  // the job something, but it is not why the job ended.
  bool WentOn(const Failure& failure) const;

  // Whether it serves the program that started it, to which it may pass an error on.
  bool IsWorker(ProcessId id) const;

  // Whether a signal that asks or forces it to stop ended the process: no fault of its own did.
  bool WasStopped(ProcessId id) const;

  // Whether the process, or one that it descends from, ended in failure.
  bool EndedBadly(ProcessId id) const;

  // Whether it is known to have exited with status 0, and none that it descends from failed.
  bool EndedWell(ProcessId id) const;

  // A finding of the failure, as severe as what followed it.
  Finding Begin(const Cause& cause, const Failure& failure) const;

  // Blames the process, and its rank if it has one.
  void Involve(Finding& finding, ProcessId id) const;

  // Keeps the top holders in the finding, and blames the process and rank of the first.
  void Accuse(Finding& finding, std::vector<Holder> holders) const;

 private:
  bool DiedOf(const Failure& failure) const;
  bool DiedOfOwnBug(const Failure& failure) const;

  const Ledger& ledger_;
  LedgerIndex index_;
  StackSource& stacks_;
  std::vector<SuppressionRule> rules_;
};

inline Severity SeverityAfter(Sequel sequel) {
  if (sequel == Sequel::kNone) return Severity::kError;
  return sequel == Sequel::kRecovered ? Severity::kNote : Severity::kWarning;
}

std::string Where(const Site& site);  // file:line, or the function and its library.

// Equal for sites that a report would show as the same place in the same file.
std::string SiteKey(const Site& site);

inline bool SameSite(const Site& a, const Site& b) { return SiteKey(a) == SiteKey(b); }

// That of its top holder, or else of its first waiter or its failing call. Null if it has none.
const Site* BlamedSite(const Finding& finding);

}  // namespace gputrace
