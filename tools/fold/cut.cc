#include "tools/fold/cut.h"

#include "tools/read/segment_reader.h"
#include "trace_format/decoder.h"

namespace gputrace {
namespace {

// Damage is taken whole, so that the checkpoint tells of it.
uint64_t BytesBefore(const LoadedSegment& segment, uint64_t until) {
  format::Decoder decoder(segment.records, segment.start_time);
  for (size_t unread = decoder.unread(); decoder.Next(); unread = decoder.unread()) {
    if (decoder.time() >= until) return std::max(segment.records.size() - unread, segment.folded);
  }
  return segment.records.size();
}

}  // namespace

Cut CutAt(TraceFile& file, uint64_t until, bool ended) {
  if (IsAllFolded(file)) return {.whole = true};
  FoldedPart part = file.folded ? *file.folded : FoldedPart();
  Cut cut = {.whole = ended};
  uint64_t spent_from = sizeof(format::FileHeader);
  TraceFile anew = file;
  if (file.folded) {
    auto copy = std::make_shared<FoldedPart>(part);
    for (auto& [offset, taken] : copy->from.open) taken = 0;
    anew.folded = copy;
  }
  SegmentReader reader(anew);
  reader.SkipKept();
  for (;;) {
    auto segment = reader.Next();
    if (segment && part.from.open.contains(segment->offset))
      segment->folded = part.from.open[segment->offset];
    cut.frontier.resume = reader.offset();
    if (!segment) break;
    if (segment->start_time >= until && segment->offset >= part.from.resume) {
      cut.frontier.resume = segment->offset;
      cut.whole = false;
      break;
    }
    const uint64_t taken = BytesBefore(*segment, until);
    if (taken == segment->records.size() && (segment->sealed || ended)) continue;
    cut.whole = false;
    cut.frontier.open[segment->offset] = taken;
    cut.spent.emplace_back(spent_from, segment->offset);
    spent_from = segment->offset + segment->size;
  }
  cut.spent.emplace_back(spent_from, cut.frontier.resume);
  if (!cut.whole) part.to = cut.frontier;
  file.folded = std::make_shared<FoldedPart>(std::move(part));
  return cut;
}

}  // namespace gputrace
