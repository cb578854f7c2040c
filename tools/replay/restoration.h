// Applies the summaries in a checkpoint of version 1, which put right what the dropped records
// would have left in the ledger. What is held follows from the kept records alone.
#pragma once

#include "tools/replay/host_replay.h"

namespace gputrace {

class Restoration {
 public:
  // `now` is the record's time.
  Restoration(HostReplay& host, const HostReplay::Writer& writer, Time now)
      : ledger_(host.ledger()),
        segments_(host.segments()),
        dropped_(host.dropped()),
        memory_(writer.place->memory),
        image_(writer.image),
        now_(now) {}

  // Kept records alone would show only what outlived the stretch, which looks like a leak. So the
  // summaries of history count even after it is over, narrowed to it.
  template <typename Record>
  static constexpr bool kOfHistory =
      std::is_same_v<Record, format::FoldedProcess> ||
      std::is_same_v<Record, format::FoldedCalls> ||
      std::is_same_v<Record, format::FoldedAccount> || std::is_same_v<Record, format::FoldedSite> ||
      std::is_same_v<Record, format::FoldedHeap> || std::is_same_v<Record, format::FoldedSource> ||
      std::is_same_v<Record, format::FoldedMisuse> || std::is_same_v<Record, format::FoldedHistory>;

  template <typename Record>
  void Apply(const Record& record) {
    if (after_stretch() && !kOfHistory<Record>) return;
    if constexpr (requires { OfProcess(record); }) {
      if (image_ != nullptr) OfProcess(record);
    } else {
      OfPlace(record);
    }
  }

 private:
  static void OfPlace(const format::FoldedFile&) {}
  void OfPlace(const format::FoldedWorkers& record);
  void OfPlace(const format::FoldedWorkerCalls& record);
  void OfPlace(const format::FoldedWorkerTotals& record);
  void OfPlace(const format::FoldedStore& record) { segments_.Restore(record); }
  void OfPlace(const format::FoldedPromise& record) { segments_.Restore(record); }
  void OfPlace(const format::FoldedScope& record) { memory_.Restore(record, now_); }

  void OfProcess(const format::FoldedProcess& record);
  void OfProcess(const format::FoldedCalls& record);
  void OfProcess(const format::FoldedAccount& record);
  void OfProcess(const format::FoldedSite& record);
  void OfProcess(const format::FoldedHistory& record);
  void OfProcess(const format::FoldedCardUse& record);
  void OfProcess(const format::FoldedHeap& record);
  void OfProcess(const format::FoldedSource& record);
  void OfProcess(const format::FoldedMisuse& record);
  void OfProcess(const format::FoldedUntraced& record);
  void OfProcess(const format::FoldedFailure& record) { image_->episodes().Expect(record); }
  void OfProcess(const format::FoldedTraffic& record);
  void OfProcess(const format::FoldedBackward& record);

  bool after_stretch() const { return now_ - 1 > ledger_.stretch.to; }
  // A summary from before the stretch is restarted later, with all else.
  bool narrows() const { return !ledger_.stretch.whole() && now_ > ledger_.stretch.from; }
  Series SeriesOf(format::Blob saved) const;
  Process& process() const { return ledger_.processes[image_->context().process]; }
  StackId StackOf(uint64_t stack, uint64_t backward = 0) const;

  Ledger& ledger_;
  Segments& segments_;
  HostReplay::Dropped& dropped_;
  HostMemoryTable& memory_;
  Image* image_;  // Null for the checkpoint's own records.
  Time now_;
};

}  // namespace gputrace
