// The records of files that share a clock, in time order. Of records with equal times, the one
// whose segment started first goes first. Memory grows with the writers active at once, not with
// the trace.
#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "tools/read/masking.h"
#include "tools/read/segment_reader.h"
#include "trace_format/decoder.h"

namespace gputrace {

struct RecordPlace {
  size_t file = 0;  // An index into the merged files.
  uint64_t tid = 0;
  uint64_t time = 0;
};

// Decodes a record only for its effect on later ones.
void PassOver(format::Decoder& decoder, uint64_t& tid);

// A `Sink` has Begin(file), Handle(RecordPlace, record) for each type, and End(file, Damage). If
// it has Unknown(RecordPlace, bytes), that gets the other types, as a segment of one record.
// Credentials are masked on the way.
template <typename Sink>
class Merge {
 public:
  Merge(std::span<const TraceFile> files, Sink& sink)
      : sink_(sink), own_readers_(files.begin(), files.end()) {
    for (SegmentReader& reader : own_readers_) Add(reader);
  }

  // One pass of the `readers`. It begins and ends each file anew, unless that is closed.
  Merge(std::deque<SegmentReader>& readers, Sink& sink) : sink_(sink) {
    for (SegmentReader& reader : readers) Add(reader);
  }

  // Takes the records that are stamped before `until`. A file that has later ones is not ended.
  void Run(uint64_t until = UINT64_MAX) {
    if (until != UINT64_MAX) Push(std::make_unique<Cursor>(Cursor{{kStop, 0, until}}));
    while (!heap_.empty()) {
      std::ranges::pop_heap(heap_, Later);
      std::unique_ptr<Cursor> cursor = std::move(heap_.back());
      heap_.pop_back();
      while (Step(*cursor)) TradeForEarliest(cursor);
      const size_t file = cursor->place.file;
      if (file == kStop) break;
      if (--sources_[file].cursors == 0) sink_.End(file, sources_[file].reader.damage());
    }
    for (const auto& cursor : heap_) PutBack(*cursor);
    for (const Source& source : sources_) source.reader.EndPass();
  }

 private:
  // The file of a cursor that waits for the pass's end, so that no record need be compared with it.
  static constexpr size_t kStop = SIZE_MAX;

  struct Source {
    SegmentReader& reader;
    size_t cursors = 1;
  };

  // Waits for a file to start, then for a segment to start, then stands at each record.
  struct Cursor {
    auto Rank() const { return std::tuple(place.time, start, place.file, order); }
    RecordPlace place;
    uint64_t start = 0;
    uint64_t order = 0;
    size_t unread = 0;  // With the record that it stands at.
    std::optional<LoadedSegment> segment;
    std::unique_ptr<format::Decoder> decoder;
  };

  void Add(SegmentReader& reader) {
    // A file that goes on from a checkpoint's state waits for that.
    const FoldedPart* part = reader.file().folded.get();
    const uint64_t start =
        std::max(reader.file().header.start_time,
                 part != nullptr && part->kept.stored == nullptr ? part->not_before : 0);
    if (!reader.closed())
      Push(std::make_unique<Cursor>(Cursor{{sources_.size(), 0, start}, start}));
    sources_.push_back({reader});
  }

  void PutBack(const Cursor& cursor) {
    if (const auto& segment = cursor.segment)
      sources_[cursor.place.file].reader.PutBack(*segment, segment->records.size() - cursor.unread);
  }

  static bool Later(const std::unique_ptr<Cursor>& a, const std::unique_ptr<Cursor>& b) {
    return a->place.time != b->place.time ? a->place.time > b->place.time : a->Rank() > b->Rank();
  }

  // A push and a pop in one pass. Ranks in step with each other do this at every record.
  [[gnu::flatten]] void TradeForEarliest(std::unique_ptr<Cursor>& cursor) {
    if (!Later(cursor, heap_.front())) return;
    cursor.swap(heap_.front());
    for (size_t at = 0, child = 1; child < heap_.size(); at = child, child = 2 * at + 1) {
      if (child + 1 < heap_.size()) child += Later(heap_[child], heap_[child + 1]) ? 1 : 0;
      if (!Later(heap_[at], heap_[child])) break;
      heap_[at].swap(heap_[child]);
    }
  }

  void Push(std::unique_ptr<Cursor> cursor) {
    if (cursor->order == 0) cursor->order = ++last_order_;
    heap_.push_back(std::move(cursor));
    std::ranges::push_heap(heap_, Later);
  }

  // Segments start in file order, so only the next one need wait in the heap.
  void QueueNextSegment(size_t file) {
    auto segment = sources_[file].reader.Next();
    if (!segment) return;
    const RecordPlace place = {file, 0, std::max(segment->start_time, segment->not_before)};
    auto cursor = std::make_unique<Cursor>(Cursor{place, segment->start_time});
    cursor->unread = segment->records.size() - segment->folded;
    cursor->segment = std::move(segment);
    ++sources_[file].cursors;
    Push(std::move(cursor));
  }

  // Records are coded against those before them, so those that were taken are decoded too.
  static void Open(Cursor& cursor) {
    const LoadedSegment& segment = *cursor.segment;
    cursor.decoder = std::make_unique<format::Decoder>(segment.records, segment.start_time);
    format::Decoder& decoder = *cursor.decoder;
    while (segment.records.size() - decoder.unread() < segment.folded && decoder.Next())
      PassOver(decoder, cursor.place.tid);
  }

  void PassUnknown(const Cursor& cursor, Damage& damage) {
    ++damage.unknown_records;
    if constexpr (requires { sink_.Unknown(cursor.place, std::string_view()); }) {
      const std::string_view fields = cursor.decoder->fields();
      std::string record(2 + format::kMaxVarintSize, '\0');
      record[0] = static_cast<char>(cursor.decoder->type());
      record.resize(format::PutVarint(&record[1], 1 + fields.size()) + 1 - record.data());
      sink_.Unknown(cursor.place, record.append(fields));
    }
  }

  // Returns whether the cursor has more.
  bool Step(Cursor& cursor) {
    RecordPlace& place = cursor.place;
    if (!cursor.segment) {
      if (place.file == kStop) return false;
      sink_.Begin(place.file);
      QueueNextSegment(place.file);
      return false;
    }
    if (!cursor.decoder) QueueNextSegment(place.file);
    Damage& damage = sources_[place.file].reader.damage();
    bool at_record = cursor.decoder != nullptr;
    if (!at_record) Open(cursor);
    format::Decoder& decoder = *cursor.decoder;
    const auto handle = [&]<typename Record>(const Record& record) {
      if constexpr (std::is_same_v<Record, format::Thread>) {
        place.tid = record.tid;
      } else if constexpr (MayHoldSecret<Record>) {
        sink_.Handle(place, mask_(record));
      } else {
        sink_.Handle(place, record);
      }
    };
    for (;; at_record = true) {
      if (at_record && !decoder.Visit(handle)) PassUnknown(cursor, damage);
      cursor.unread = decoder.unread();
      if (!decoder.Next()) break;
      place.time = std::max(decoder.time(), cursor.segment->not_before);
      if (!heap_.empty() && place.time >= heap_.front()->place.time) return true;
    }
    if (decoder.damaged() && !cursor.segment->torn) {
      damage.damaged_bytes += decoder.unread() + 1;
    } else if (!cursor.segment->sealed || cursor.segment->torn) {
      PutBack(cursor);
    }
    return false;
  }

  Sink& sink_;
  RecordMask mask_;
  std::deque<SegmentReader> own_readers_;
  std::vector<Source> sources_;
  std::vector<std::unique_ptr<Cursor>> heap_;
  uint64_t last_order_ = 0;
};

// Calls `visit` with each stretch of `files` that shares a clock.
void ForEachClock(std::span<const TraceFile> files, auto visit) {
  while (!files.empty()) {
    const auto other = std::ranges::find_if(
        files, [&](const TraceFile& file) { return file.header.boot != files[0].header.boot; });
    const auto size = static_cast<size_t>(other - files.begin());
    visit(files.first(size));
    files = files.subspan(size);
  }
}

}  // namespace gputrace
