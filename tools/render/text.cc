// Verdict first, then evidence, then the cure.
#include <algorithm>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/blame.h"
#include "tools/diagnose/gpu/card_table.h"
#include "tools/diagnose/host/heap_holders.h"
#include "tools/render/captions.h"
#include "tools/render/page.h"
#include "tools/render/render.h"
#include "tools/render/text_parts.h"
#include "tools/render/verdict.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

constexpr size_t kRowsListed = 8;

bool IsOfCuda(ResourceId resource) {
  using enum Resource::Provider;
  return resource->provider == kCuda || resource->provider == kCudnn ||
         resource->provider == kCublas;
}

void WriteCardRows(const CardTable& table, Page& page) {
  std::vector<BarRow> rows;
  for (const auto& [label, row, role] : RowsOf(table))
    rows.push_back({label, row.bytes, row.owner == kFree, row.note});
  page.Bars(2, rows, table.capacity, true);
  for (const std::string& sentence : {DescribeModules(table), DescribeHeadroom(table)}) {
    if (!sentence.empty()) page.Paragraph("  ", sentence);
  }
  if (table.managed != 0) {
    page.Paragraph(
        "  ",
        fmt::format("Apart from that, {} is managed memory, which moves between card and host.",
                    Bytes(table.managed)));
  }
}

void WriteHostRows(const HostTable& table, Page& page) {
  std::vector<BarRow> rows;
  for (const HostRow& row : table.rows)
    rows.push_back({row.label, row.bytes, row.owner == HostRow::Owner::kFree, row.note});
  page.Bars(4, rows, table.limit, false);
}

void WriteHostTable(const HostTable& table, Page& page) {
  page.Heading(Title(table));
  WriteHostRows(table, page);
}

void WriteSuppressions(const Report& report, Page& page) {
  constexpr size_t kIdleNamed = 3;
  std::vector<std::string> idle;
  for (const auto& [rule, hidden, kept] : report.suppressions) {
    const std::string place = fmt::format("{}:{}", BaseName(rule.source), rule.source_line);
    if (hidden.empty() && kept == 0) idle.push_back(place);
    if (hidden.empty()) continue;
    page.Paragraph(
        "Suppressed: ",
        fmt::format("{} by `{}` ({})", Count(hidden.size(), "finding"), rule.text, place),
        Ink::kDim, Ink::kDim);
  }
  // A subject's report shows only some findings, so it cannot tell.
  if (idle.empty() || report.subject != Subject::kEverything) return;
  std::string places;
  for (size_t i = 0; i < std::min(idle.size(), kIdleNamed); ++i)
    places += (i == 0 ? "" : ", ") + idle[i];
  if (idle.size() > kIdleNamed)
    places += fmt::format(" and {} more", Count(idle.size() - kIdleNamed));
  page.Paragraph(
      "", fmt::format("{} matched no finding: {}.", Count(idle.size(), "suppression"), places),
      Ink::kDim, Ink::kDim);
}

class TextReport {
 public:
  TextReport(const Report& report, StackSource& stacks, const TextStyle& style, std::ostream& out)
      : report_(report), stacks_(stacks), style_(style), page_(out, style) {}

  void Write() {
    const std::string lead = LeadOf(report_);
    if (!lead.empty()) page_.Paragraph("", lead, Ink::kPlain, Ink::kBold);
    if (const LastPlace* place = lead.empty() ? nullptr : PlaceOfEnd(report_)) {
      if (!Quoted(place->site).empty())
        page_.Line(4, Where(place->site) + Label(place->site), Quoted(place->site), Ink::kBold);
      WriteStack("Its stack", place->stack);
    }
    for (const Finding& finding : report_.findings) Write(finding);
    if (report_.findings.empty() && report_.subject != Subject::kCalls)
      page_.Paragraph("", NoFindings(report_), Ink::kPlain,
                      lead.empty() ? Ink::kBold : Ink::kPlain);
    for (const std::string& kill : report_.other_kills) page_.Paragraph("", kill);
    for (const CardTable& card : report_.cards) Write(card);
    if (report_.nccl != nullptr) {
      WriteCommunicators(report_, style_.all, page_);
    } else if (report_.subject != Subject::kEverything && report_.subject != Subject::kCalls) {
      WriteResources();
      for (const HostTable& host : report_.hosts) {
        if (!host.at_kill) WriteHostTable(host, page_);
      }
    }
    for (const Section& section : report_.sections) Write(section);
    WriteItems();
    WriteCalls();
    page_.Break();
    WriteSuppressions(report_, page_);
    for (const std::string& gap : report_.gaps) page_.Paragraph("Gap: ", gap, Ink::kBold);
    WriteFooter();
  }

  void WriteAlert(const Finding& finding) {
    page_.Paragraph("gputrace: ", "the job is still running, but:", Ink::kBold);
    WriteBody(finding);
    page_.Break();
  }

 private:
  std::string Pid(ProcessId id) const { return std::to_string(report_.processes[id].pid); }

  void Write(const Finding& finding) {
    page_.Break();
    WriteBody(finding);
  }

  void WriteBody(const Finding& finding) {
    WriteHeadline(finding, page_);
    for (const auto& [text, site] : finding.evidence) {
      if (!text.empty()) page_.Paragraph("  ", site ? text + ":" : text);
      if (finding.host && &text == &finding.evidence[0].text) WriteHostRows(*finding.host, page_);
      if (!site) continue;
      const bool named = site->source.empty() && site->line != 0;
      const std::string why = site->withheld == Withheld::kNo ? "" : " " + WhyUnquoted(*site);
      page_.Line(4, Where(*site) + Label(*site),
                 named ? "in " + ShortName(site->function) + why : site->source, Ink::kBold);
      if (text.empty() && finding.card && report_.cards.empty())
        WriteCardRows(*finding.card, page_);
    }
    for (const std::string& advice : finding.advice) {
      page_.Paragraph(&advice == finding.advice.data() ? "  Fix: " : "       ", advice, Ink::kBold);
    }
    if (finding.failure) WriteStack("The failing call", finding.failure->stack);
    for (const Waiter& waiter : finding.waits)
      WriteStack(fmt::format("Thread {} of pid {}", waiter.thread, Pid(waiter.process)),
                 waiter.stack);
    if (finding.Is(kinds::kMismatch)) {
      for (const Holder& side : finding.holders) WriteStack(side.what, side.stack);
    } else if (!finding.holders.empty() &&
               (!finding.failure || finding.failure->stack != finding.holders[0].stack)) {
      WriteStack("The top holder", finding.holders[0].stack);
    }
  }

  void Write(const CardTable& card) {
    page_.Heading(Title(report_, card));
    WriteCardRows(card, page_);
    Write(Section{.title = "Its top lines", .holders = card.holders});
  }

  void WriteStack(const std::string& title, StackId stack) {
    if (!style_.stacks || stack == 0) return;
    page_.Paragraph("  ", title + ", innermost first:", Ink::kPlain, Ink::kDim);
    for (const Frame& frame : stacks_.FramesOf(stack)) {
      if (frame.kind == Frame::Kind::kThreadStart) {
        page_.Line(4, "in a thread started at:", "", Ink::kDim);
        continue;
      }
      page_.Line(4, fmt::format("{:<32}", Where(frame)), ShortName(frame.function),
                 frame.kind == Frame::Kind::kPython ? Ink::kPlain : Ink::kDim);
    }
  }

  void WriteResources() {
    std::vector<const ResourceRow*> shown;
    for (const ResourceRow& row : report_.resources) {
      if (row.resource == resources::kHeap) continue;  // Estimates have a section of their own.
      // Mappings are mostly the interpreter's own, and would crowd out the rest.
      if (style_.all || report_.subject != Subject::kLeaks || row.resource != resources::kMapping)
        shown.push_back(&row);
    }
    const bool by_count = report_.subject == Subject::kFds || report_.subject == Subject::kLeaks;
    std::ranges::stable_sort(shown, std::greater(), [&](const ResourceRow* row) {
      return std::pair(IsOfCuda(row->resource), by_count ? row->peak.count : row->peak.bytes);
    });
    if (shown.empty()) return;
    const size_t omitted = style_.all ? 0 : shown.size() - std::min(shown.size(), kRowsListed);
    shown.resize(shown.size() - omitted);
    const bool oom = report_.subject == Subject::kOom;
    Rows rows = {{">pid", "resource", ">inherited", ">acquired", ">released", ">peak", ">peak size",
                  ">limit", ">untraced", ">address space", ">resident", "command"}};
    for (const ResourceRow* row : shown) {
      const ProcessRow& process = report_.processes[row->process];
      const format::Sample memory =
          oom ? process.peak_memory.value_or(format::Sample()) : format::Sample();
      rows.push_back(
          {Pid(row->process),
           report_.subject == Subject::kLeaks || !report_.cards.empty()
               ? std::string(row->resource->name)
               : "",
           CountOrBlank(row->inherited), Count(row->acquired), Count(row->released),
           Count(row->peak.count), BytesOrBlank(row->peak.bytes),
           row->resource == resources::kFd ? CountOrBlank(row->limit) : BytesOrBlank(row->limit),
           CountOrBlank(row->untraced), BytesOrBlank(memory.address_space),
           BytesOrBlank(memory.resident), Command(report_, process)});
    }
    page_.Break();
    page_.Table(rows);
    WriteOmitted(omitted, page_);
  }

  void Write(const Section& section) {
    if (section.holders.empty() && section.notes.empty()) return;
    page_.Break();
    for (const std::string& note : section.notes) page_.Paragraph("", note);
    if (section.holders.empty()) return;
    page_.Heading(section.title);
    Rows rows = {{">pid", ">count", ">size", "what", "owner", "site"}};
    for (const Holder& holder : section.holders) {
      rows.push_back(
          {Pid(holder.process), Count(holder.amount.count), BytesOrBlank(holder.amount.bytes),
           holder.resource == resources::kFd && holder.what == kSharedTensor ? holder.what + " fd"
           : holder.role.value_or(TensorRole::kOther) != TensorRole::kOther ? Describe(*holder.role)
                                                                            : holder.what,
           holder.native && !holder.native->interpreter ? NativeOwner(holder) : holder.owner,
           SiteCell(holder.site)});
    }
    page_.Table(rows);
    WriteOmitted(section.omitted, page_);
    for (const Holder& holder : section.holders) {
      WriteStack(
          fmt::format("{} at {}", Count(holder.amount.count, holder.what), Where(holder.site)),
          holder.stack);
    }
  }

  void WriteItems() {
    if (report_.items.empty()) return;
    Rows rows = {{">pid",
                  report_.subject == Subject::kFds   ? ">fd"
                  : report_.subject == Subject::kShm ? ">inode"
                                                     : ">address",
                  ">size", "what", "site", "name"}};
    for (const auto& [process, item, site, before_attach] : report_.items) {
      rows.push_back(
          {Pid(process),
           fmt::format(
               fmt::runtime(ResourceId(item.resource) == resources::kMapping ? "{:#x}" : "{}"),
               item.key),
           BytesOrBlank(item.size), std::string(item.what),
           before_attach    ? "before the attach"
           : item.inherited ? "inherited"
           : item.untraced  ? "untraced"
                            : Where(site),
           item.name});
    }
    page_.Heading("Left at the end");
    page_.Table(rows);
  }

  void WriteCalls() {
    if (report_.calls.empty()) return;
    std::vector<std::pair<std::string, CallCount>> calls(report_.calls.begin(),
                                                         report_.calls.end());
    std::ranges::stable_sort(calls, std::greater(),
                             [](const auto& call) { return call.second.calls; });
    Rows rows = {{">calls", ">failed", "function", "resource"}};
    for (const auto& [function, count] : calls) {
      rows.push_back({Count(count.calls), CountOrBlank(count.failures), function, count.resource});
    }
    page_.Table(rows);
  }

  void WriteFooter() {
    if (!report_.processes.empty()) page_.Paragraph("", Outcome(report_), Ink::kPlain, Ink::kDim);
    if (report_.folded.until) page_.Paragraph("", Describe(report_.folded), Ink::kPlain, Ink::kDim);
    if (report_.stretch) page_.Paragraph("", Describe(*report_.stretch), Ink::kPlain, Ink::kDim);
    constexpr size_t kTracesListed = 3;  // There may be a pack for each of a hundred hosts.
    const std::vector<std::string>& traces = report_.traces;
    for (size_t at = 0; at < std::min(traces.size(), kTracesListed); ++at) {
      const bool cut = at + 1 == kTracesListed && traces.size() > kTracesListed;
      page_.Paragraph("Trace: ", cut ? Count(traces.size() - at) + " more" : traces[at], Ink::kDim,
                      Ink::kDim);
    }
  }

  const Report& report_;
  StackSource& stacks_;
  const TextStyle& style_;
  Page page_;
};

}  // namespace

void RenderText(const Report& report, StackSource& stacks, const TextStyle& style,
                std::ostream& out) {
  TextReport(report, stacks, style, out).Write();
}

void RenderAlert(const Report& report, const Finding& finding, StackSource& stacks,
                 const TextStyle& style, std::ostream& out) {
  out << '\n';  // The job may be in the middle of a progress bar.
  TextReport(report, stacks, style, out).WriteAlert(finding);
}

}  // namespace gputrace
