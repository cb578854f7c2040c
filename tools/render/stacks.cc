#include "tools/render/stacks.h"

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/hang/stands.h"
#include "tools/diagnose/nccl/nccl_wording.h"
#include "tools/render/captions.h"
#include "tools/render/json_values.h"
#include "tools/render/text_parts.h"
#include "tools/symbolize/ownership.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

constexpr size_t kPidsNamed = 4;
// Without --all, so many of the innermost frames that are not the user's, of each language.
constexpr size_t kInnermostShown = 4;

std::string TitleOf(const Blame& blame, const ProcessGroup& group) {
  std::vector<uint32_t> pids;
  for (const ProcessId id :
       std::span(group.processes).first(std::min(group.processes.size(), kPidsNamed)))
    pids.push_back(blame.process(id).pid);
  const ProcessId first = group.processes[0];
  const size_t more = group.processes.size() - pids.size();
  std::string title = pids.size() == 1
                          ? blame.Pid(first)
                          : fmt::format("pids {}{}", fmt::join(pids, ", "),
                                        more != 0 ? fmt::format(" and {} more", Count(more)) : "");
  if (!group.ranks.empty())
    title = fmt::format("{}{} ({})", blame.IsWorker(first) ? "workers of " : "", Ranks(group.ranks),
                        title);
  const std::vector<std::string>& command = blame.process(first).command;
  if (!command.empty()) title += fmt::format(": {}", BaseName(command[0]));
  if (group.seen) title += fmt::format(", as seen {} in", Duration(*group.seen));
  return Capitalised(title);
}

std::string HeadOf(const ThreadRow& row) {
  const bool several = row.threads.size() > 1;
  std::string text = row.main ? "The main thread"
                     : several
                         ? fmt::format("{} like {}", Count(row.threads.size(), "thread"), row.name)
                         : fmt::format("Thread {} ({})", row.threads[0], row.name);
  text += " " + Describe(row.waiter.awaited, row.waiter.detail, several);
  if (row.holder != 0)
    text += fmt::format("{} thread {}", row.waiter.awaited == Awaited::kLock ? ", held by" : ":",
                        row.holder);
  if (row.waiter.awaited == Awaited::kChild && row.peers.size() == 1)
    text += fmt::format(": pid {}", row.peers[0]);
  return text;
}

void WriteFrames(const Blame& blame, StackId stack, bool all, Page& page) {
  std::array<size_t, 2> shown = {};
  size_t skipped = 0;
  for (const Frame& frame : blame.FramesOf(stack)) {
    const bool python = frame.kind == Frame::Kind::kPython;
    const bool users =
        python ? IsUsersPython(frame.file) || IsTypedIn(frame.file)
               : frame.line != 0 && !IsInstalled(frame.module) && !IsInstalled(frame.file);
    const bool innermost = (python || shown[1] == 0) && shown[python]++ < kInnermostShown;
    if (!all && !users && !innermost) {
      ++skipped;
      continue;
    }
    if (skipped != 0)
      page.Line(4, "... " + Count(std::exchange(skipped, 0), "frame"), "", Ink::kDim);
    const std::string source = users ? blame.SiteAt(frame).source : "";
    page.Line(4, fmt::format("{:<28}", Where(frame)),
              source.empty() ? ShortName(frame.function) : source, users ? Ink::kBold : Ink::kDim);
  }
}

}  // namespace

void RenderText(const StacksView& view, const Blame& blame, const TextStyle& style,
                std::ostream& out) {
  Page page(out, style);
  for (const ProcessGroup& group : view.groups) {
    page.Heading(TitleOf(blame, group));
    size_t others = 0;
    for (const ThreadRow& row : group.threads) {
      if (!row.telling && !style.all) {
        others += row.threads.size();
        continue;
      }
      page.Paragraph("  ", HeadOf(row) + (row.waiter.stack != 0 ? ":" : "."));
      WriteFrames(blame, row.waiter.stack, style.all, page);
    }
    if (others != 0)
      page.Paragraph("  ", fmt::format("--all adds {} of libraries.", Count(others, "thread")),
                     Ink::kPlain, Ink::kDim);
  }
  if (view.groups.empty() && view.gaps.empty())
    page.Paragraph("", "No process of that run is running here, and none had stood still.");
  page.Break();
  for (const std::string& gap : view.gaps) page.Paragraph("Gap: ", gap, Ink::kBold);
}

void RenderJson(const StacksView& view, const Blame& blame, std::ostream& out) {
  const auto thread = [&](const ThreadRow& row) {
    return Json{{"threads", row.threads},
                {"name", row.name},
                {"main", row.main},
                {"waits_for", NameOf(row.waiter.awaited)},
                {"detail", row.waiter.detail},
                {"holder", CountOrNull(row.holder)},
                {"peers", row.peers},
                {"site", Of(row.waiter.site)},
                {"stack", Each(blame.FramesOf(row.waiter.stack),
                               [](const Frame& frame) { return Of(frame); })}};
  };
  const auto process = [&](ProcessId id) {
    const Process& own = blame.process(id);
    return Json{{"pid", own.pid}, {"host", own.host}, {"rank", OrNull(own.rank)}};
  };
  const auto group = [&](const ProcessGroup& at) {
    return Json{{"processes", Each(at.processes, process)},
                {"seen", at.seen ? Json(Seconds(*at.seen)) : Json()},
                {"threads", Each(at.threads, thread)}};
  };
  Print({{"schema", kSchema}, {"groups", Each(view.groups, group)}, {"gaps", view.gaps}}, 2, out);
}

}  // namespace gputrace
