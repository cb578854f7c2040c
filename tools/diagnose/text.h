// Words come last: what each folder's text.cc writes a finding with.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/blame.h"
#include "tools/words/wording.h"

namespace gputrace {

class Words {
 public:
  Words(const Blame& blame, Finding& finding) : blame(blame), finding(finding) {}

  template <typename... Args>
  void Summarise(fmt::format_string<Args...> text, Args&&... args) {
    finding.summary += fmt::format(text, std::forward<Args>(args)...);
  }
  template <typename... Args>
  void Say(fmt::format_string<Args...> text, Args&&... args) {
    finding.evidence.push_back({fmt::format(text, std::forward<Args>(args)...)});
  }
  // The text leads up to the line of code.
  template <typename... Args>
  void SayAt(const Site& site, fmt::format_string<Args...> text, Args&&... args) {
    finding.evidence.push_back({fmt::format(text, std::forward<Args>(args)...), site});
  }
  void Advise(std::string cure) { finding.advice.push_back(std::move(cure)); }
  void Otherwise(std::string_view cure) { Advise(fmt::format("Or {}.", cure)); }

  // "WHAT: open failed with EMFILE (pid 7, 2 s in), and the job recovered"
  void Headline(std::string_view what);
  std::string WhoAndWhen() const;    // "(pid 7, 2 s in)"
  std::string WhatFollowed() const;  // ", and the job recovered"

  const FailedCall& call() const { return *finding.failure; }
  const Failure& refusal() const { return *finding.refusal; }
  const Scene& scene() const { return *refusal().scene; }
  const Process& process() const { return blame.process(call().process); }
  bool held() const { return !finding.holders.empty(); }
  const Holder& top() const { return finding.holders[0]; }

  const Blame& blame;
  Finding& finding;
};

// Its facts, what was made of it, and its effects, which get their own words first.
void PutIntoWords(const Blame& blame, Finding& finding);

// Adds "Also held: ..." for the next holders after the first that matter, out of `total`.
void AddRunnersUp(Finding& finding, const std::vector<Holder>& holders, Order order,
                  uint64_t total);
inline void AddRunnersUp(Words& out, Order order, uint64_t total) {
  AddRunnersUp(out.finding, out.finding.holders, order, total);
}

// "mostly 32 bytes each", if one size dominates, which tells the user which tensor it is.
std::string CommonSize(const Holder& holder);

}  // namespace gputrace
