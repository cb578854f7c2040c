#include "tools/diagnose/suppressions.h"

#include <fnmatch.h>

#include <algorithm>

#include "tools/symbolize/ownership.h"

namespace gputrace {
namespace {

using Field = SuppressionRule::Field;

// What the other holders must have for a finding to stay: a tenth, or enough to matter by itself.
constexpr uint64_t kWarrantingShare = 10;
constexpr uint64_t kWarrantingBytes = 256 << 20;

bool Matches(const std::string& pattern, const std::string& text) {
  return !text.empty() &&
         (pattern == text || fnmatch(pattern.c_str(), text.c_str(), FNM_NOESCAPE) == 0);
}

// A relative pattern is the end of the path, from the start of some name on.
bool MatchesPath(const std::string& pattern, const std::string& path) {
  if (pattern.find('/') == std::string::npos) return Matches(pattern, std::string(BaseName(path)));
  return Matches(pattern, path) || Matches("*/" + pattern, path);
}

// With or without its scopes, template arguments and parameters.
bool MatchesFunction(const std::string& pattern, const std::string& function) {
  if (Matches(pattern, function)) return true;
  const std::string bare = function.substr(0, function.find_first_of("<(", 1));
  return std::ranges::any_of(std::array{bare, function}, [&](const std::string& name) {
    return Matches(pattern, name) || Matches("*::" + pattern, name) ||
           Matches("*." + pattern, name);
  });
}

bool Matches(const SuppressionRule& rule, const Frame& frame) {
  if (rule.field == Field::kFunction) return MatchesFunction(rule.pattern, frame.function);
  if (rule.field == Field::kFile)
    return (rule.line == 0 || rule.line == frame.line) && MatchesPath(rule.pattern, frame.file);
  const std::string& path = frame.kind == Frame::Kind::kNative ? frame.module : frame.file;
  return Matches(rule.pattern, std::string(PackageOf(path))) ||
         MatchesPath(rule.pattern, frame.module) || MatchesPath(rule.pattern + ".*", frame.module);
}

bool IsUsers(const Frame& frame) {
  return frame.kind == Frame::Kind::kPython ? IsUsersPython(frame.file)
                                            : !IsInstalled(frame.module);
}

Frame FrameOf(const Site& site) {
  return {Frame::Kind::kPython, site.function, site.file, site.line};
}

std::optional<size_t> FirstMatch(const Blame& blame, const std::vector<Frame>& frames,
                                 const std::string& owner) {
  for (size_t i = 0; i < blame.rules().size(); ++i) {
    const SuppressionRule& rule = blame.rules()[i];
    if (rule.field == Field::kLibrary && rule.pattern == owner) return i;
    if (std::ranges::any_of(frames, [&](const Frame& frame) { return Matches(rule, frame); }))
      return i;
  }
  return std::nullopt;
}

// A library that merely calls the user's code, as a DataLoader calls a dataset, does not answer for
// what that code does.
std::vector<Frame> AnswerableFrames(const Blame& blame, Act act) {
  const Site site = blame.SiteOf(act);
  std::vector<Frame> frames;
  bool past_site = false;
  for (Frame& frame : blame.FramesOf(act.stack)) {
    if (frame.kind == Frame::Kind::kThreadStart) break;
    const bool is_site = frame.file == site.file && frame.line == site.line;
    if (!past_site || IsUsers(frame)) frames.push_back(std::move(frame));
    past_site |= is_site && site.via == Site::Via::kOwnCode;
  }
  // The line that a report shows, which may be the one that started the thread or the process.
  frames.push_back(FrameOf(site));
  return frames;
}

// The largest of the holders that no rule matches, if together they are enough for a finding.
const Holder* Warranting(const Blame& blame, const std::vector<Holder>& holders) {
  const Order order = OrderOf(holders[0]);
  const Holder* largest = nullptr;
  uint64_t all = 0;
  uint64_t others = 0;
  for (const Holder& holder : holders) {
    if (holder.resource != holders[0].resource) continue;
    all += Weight(holder.amount, order);
    if (holder.stack == 0 || RuleFor(blame, {holder.process, holder.stack})) continue;
    others += Weight(holder.amount, order);
    if (largest == nullptr) largest = &holder;
  }
  const bool enough =
      others >= all / kWarrantingShare || (order == Order::kByBytes && others >= kWarrantingBytes);
  return enough ? largest : nullptr;
}

bool IsHeld(const Finding& finding) {
  return !finding.holders.empty() && finding.holders[0].stack != 0;
}

// The call that failed is only the victim where somebody held what it wanted.
std::optional<size_t> RuleOf(const Blame& blame, const Finding& finding) {
  if (IsHeld(finding))
    return RuleFor(blame, {finding.holders[0].process, finding.holders[0].stack});
  if (finding.failure) return RuleFor(blame, {finding.failure->process, finding.failure->stack});
  const auto shown =
      std::ranges::find_if(finding.holders, [](const Holder& holder) { return holder.stack != 0; });
  return shown != finding.holders.end() ? FirstMatch(blame, {FrameOf(shown->site)}, "")
                                        : std::nullopt;
}

}  // namespace

Order OrderOf(const Holder& holder) {
  const bool counted =
      holder.amount.bytes == 0 || holder.resource->size == Resource::Size::kForeign;
  return counted ? Order::kByCount : Order::kByBytes;
}

std::optional<size_t> RuleFor(const Blame& blame, Act act) {
  if (blame.rules().empty() || act.stack == 0) return std::nullopt;
  return FirstMatch(blame, AnswerableFrames(blame, act), blame.OriginOf(act.stack).owner);
}

void MarkSuppressed(const Blame& blame, std::vector<Finding>& findings) {
  for (Finding& finding : findings) {
    const auto rule = RuleOf(blame, finding);
    const bool error = finding.severity == Severity::kError;
    const Holder* other =
        rule && !error && IsHeld(finding) ? Warranting(blame, finding.holders) : nullptr;
    if (other != nullptr) finding.unsuppressed = *other;
    (error || other != nullptr ? finding.despite : finding.suppressed_by) = rule;
  }
}

void CountSuppressed(const Blame& blame, Report& report) {
  for (const SuppressionRule& rule : blame.rules()) report.suppressions.push_back({rule});
  std::erase_if(report.findings, [&](const Finding& finding) {
    if (finding.despite) ++report.suppressions[*finding.despite].kept;
    if (finding.suppressed_by)
      report.suppressions[*finding.suppressed_by].hidden.push_back(finding);
    return finding.suppressed_by.has_value();
  });
}

}  // namespace gputrace
