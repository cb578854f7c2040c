#include "tools/fold/survey.h"

#include <bit>

#include "tools/fold/mark_checkpoint.h"
#include "tools/replay/image.h"
#include "tools/replay/replayer.h"

namespace gputrace {
namespace {

// Writes down what Restoration reads.
class Summary {
 public:
  Summary(Image& image, uint32_t file, uint64_t start, SurveyedFile& out)
      : image_(image),
        table_(image.context().ledger.stacks),
        process_(image.context().ledger.processes[image.context().process]),
        now_(image.context().now + 1),
        start_(start),
        at_{start + now_, 0, file},
        out_(out) {}

  void Write(const std::vector<format::FoldedCalls>& calls) {
    Add(out_.totals, format::FoldedProcess{Age(process_.ending.time),
                                           process_.sent_segments,
                                           process_.untraced_fds,
                                           process_.untraced_example,
                                           process_.shm_device,
                                           {process_.heap.in_use.Save(now_)},
                                           {process_.memory.copied.Save(now_)},
                                           {process_.turnover.Save(now_)}});
    for (const format::FoldedCalls& call : calls) Add(out_.totals, call);
    for (const auto& [resource, account] : process_.accounts) WriteAccount(resource, account);
    WriteHostMemory();
    WriteGpu();
    for (const Misuse& misuse : process_.misuses) WriteMisuse(misuse);
    WriteFds();
    for (const auto& [resource, account] : process_.accounts)
      WriteHistory(resource, account.history.SoFar());
  }

 private:
  uint64_t Age(Time time) const { return now_ - std::min(now_, time); }
  Amount AtEnd(Amount live) const { return out_.finished ? live : Amount(); }
  void Add(std::vector<Entry>& part, const auto& record) {
    part.emplace_back(at_, record);
    ++at_.order;
  }

  // What was inherited is never dropped, and needs no summary.
  void WriteAccount(const std::string& resource, const Account& account) {
    Add(out_.totals,
        format::FoldedAccount{resource, account.acquired, account.released, account.inherited,
                              account.peak.count, account.peak.bytes, account.peak_by_bytes,
                              out_.finished.has_value(), AtEnd(account.live).count,
                              AtEnd(account.live).bytes});
    std::vector<const Tally*> tallies;
    for (const Tally& tally : account.tallies) {
      if (!tally.inherited && (!out_.finished || account.Shows(tally))) tallies.push_back(&tally);
    }
    std::ranges::stable_sort(tallies, {}, &Tally::since);
    for (const Tally* tally : tallies) {
      const auto [stack, backward] = out_.stacks.IdsOf(tally->stack, table_);
      const Amount at_peak = account.AtPeak(*tally);
      Add(out_.details, format::FoldedSite{resource,
                                           stack,
                                           backward,
                                           tally->what,
                                           tally->example,
                                           Age(std::max<Time>(tally->since, 0)),
                                           tally->released,
                                           at_peak.count,
                                           at_peak.bytes,
                                           {},
                                           AtEnd(tally->live).count,
                                           AtEnd(tally->live).bytes,
                                           tally->peak.count,
                                           tally->peak.bytes,
                                           {tally->course.Save(now_)}});
    }
  }

  void WriteHistory(const std::string& resource, const History::Chart& course) {
    using Part = format::HistoryPart;
    if (course.start < 0) return;
    Add(out_.histories, format::FoldedHistory{resource, Part::kTotal, {course.Save(now_)}});
    for (const History::Strand& strand : course.strands) {
      const auto [stack, backward] = out_.stacks.IdsOf(strand.stack, table_);
      const Part part = strand.id == History::kInherited ? Part::kInherited : Part::kSite;
      Add(out_.histories, format::FoldedHistory{
                              resource, part, {strand.track.Save()}, stack, backward, strand.what});
    }
  }

  void WriteHostMemory() {
    for (const HeapSource& source : process_.heap.sources) {
      Add(out_.details, format::FoldedHeap{out_.stacks.IdOf(source.stack),
                                           source.samples,
                                           source.allocated,
                                           source.blocks,
                                           std::bit_cast<uint64_t>(source.variance),
                                           source.overwritten,
                                           {source.held.Save(now_)}});
    }
    for (const MemorySource& source : process_.memory.sources) {
      const auto [stack, backward] = out_.stacks.IdsOf(source.stack, table_);
      Add(out_.details, format::FoldedSource{source.resource,
                                             stack,
                                             backward,
                                             source.what,
                                             source.example,
                                             {source.count.Save(now_)},
                                             {source.bytes.Save(now_)}});
    }
  }

  void WriteGpu() {
    for (const CardUse& use : process_.cards) {
      const auto [stack, backward] = out_.stacks.IdsOf(use.context.value_or(0), table_);
      Add(out_.details, format::FoldedCardUse{use.ordinal + 1, use.imported, use.peak_bytes,
                                              use.context.has_value(), stack, backward});
    }
    if (!process_.cards.empty())
      Add(out_.details, format::FoldedBackward{out_.stacks.IdOf(image_.gpu().roles().backward())});
  }

  void WriteMisuse(const Misuse& misuse) {
    Add(out_.details,
        format::FoldedMisuse{static_cast<uint64_t>(misuse.kind), misuse.call, misuse.resource,
                             out_.stacks.IdOf(misuse.stack), misuse.key, Age(misuse.time),
                             Age(misuse.last_time), misuse.repeats, misuse.what,
                             out_.stacks.IdOf(misuse.creator), Age(misuse.destroyed)});
  }

  // A failure that is still to come is judged by the traffic among the fds that it finds open.
  void WriteFds() {
    for (const auto& [number, fd] : image_.fds().untraced()) {
      const auto sighting = fd.confirmed ? format::Sighting::kConfirmed : format::Sighting::kOnce;
      Add(out_.details, format::FoldedUntraced{sighting, number, Age(fd.first_seen), fd.name});
    }
    if (out_.finished) return;
    for (const auto& [number, fd] : InOrder(image_.fds().fds())) {
      if (fd.inherited) continue;
      out_.details.emplace_back(Position{start_ + fd.arrival.time, 0, at_.file},
                                format::FoldedTraffic{fd.arrival.releases_before});
    }
  }

  Image& image_;
  const StackTable& table_;
  const Process& process_;
  Time now_;
  uint64_t start_;
  Position at_;
  SurveyedFile& out_;
};

class Surveyor : public ImageWatcher {
 public:
  explicit Surveyor(Survey& survey) : survey_(survey) {}

  void FileEnds(size_t file, Image& image) override {
    SurveyedFile& out = survey_.files[file];
    out.process = image.context().process;
    for (const auto& [id, stack] : image.definitions().stacks())
      out.stacks.Add(id, stack, image.context().ledger.stacks);
    std::vector<format::FoldedCalls>& calls = calls_[file];
    for (const auto& [id, call] : image.definitions().calls()) {
      if (call.releases + call.others + call.failures != 0)
        calls.push_back({id, call.releases, call.others, call.failures});
    }
    std::ranges::sort(calls, {}, &format::FoldedCalls::call);
  }

  void BooksClose(size_t file, Image& image, bool finished) override {
    SurveyedFile& out = survey_.files[file];
    if (finished) out.finished = survey_.TimeOf(image.context().now);
    image.definitions().AddCallCounts(out.calls);
    Summary(image, file, survey_.start, out).Write(calls_[file]);
    calls_.erase(file);
    image.marks().ThinAll();
    out.marks = KeptMarks(image.context().ledger.processes[image.context().process].marks, file,
                          survey_.start);
  }

 private:
  Survey& survey_;
  std::map<size_t, std::vector<format::FoldedCalls>> calls_;
};

}  // namespace

// A stack may be defined twice. The lowest id stands for it, so that folding again changes nothing.
void FileStacks::Add(uint64_t id, StackId stack, const StackTable& table) {
  stacks_[id] = stack;
  const auto lower = [&](uint64_t& known) { known = known == 0 ? id : std::min(known, id); };
  lower(ids_[stack]);
  lower(ids_by_frames_[{table.stacks[stack].python, table.stacks[stack].native}]);
}

StackId FileStacks::Of(uint64_t id) const {
  const auto found = stacks_.find(id);
  return found != stacks_.end() ? found->second : 0;
}

uint64_t FileStacks::IdOf(StackId stack) const {
  const auto found = ids_.find(stack);
  return stack != 0 && found != ids_.end() ? found->second : 0;
}

FileStacks::Ids FileStacks::IdsOf(StackId stack, const StackTable& table) const {
  const StackParts& parts = table.stacks[stack];
  if (!parts.inferred) return {IdOf(stack)};
  const auto found = ids_by_frames_.find(std::pair(parts.python, parts.native));
  return {found != ids_by_frames_.end() ? found->second : 0, IdOf(parts.thread_start)};
}

Survey SurveyOf(const Trace& trace) {
  Survey survey = {.start = trace.files[0].header.start_time};
  survey.files.resize(trace.files.size());
  Surveyor surveyor(survey);
  survey.ledger = Replay(trace, {.watcher = &surveyor});
  survey.file_of.resize(survey.ledger.processes.size());
  for (uint32_t file = 0; file < survey.files.size(); ++file) {
    if (const auto process = survey.files[file].process) survey.file_of[*process] = file;
  }
  return survey;
}

}  // namespace gputrace
