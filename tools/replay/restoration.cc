#include "tools/replay/restoration.h"

#include <bit>
#include <cmath>

#include "tools/ledger/history_coding.h"
#include "tools/replay/stretch.h"

namespace gputrace {

StackId Restoration::StackOf(uint64_t stack, uint64_t backward) const {
  const StackId own = image_->definitions().Stack(stack);
  if (backward == 0) return own;
  StackParts parts = ledger_.stacks.stacks[own];
  parts.thread_start = image_->definitions().Stack(backward);
  parts.inferred = true;
  return ledger_.stacks.stacks.Add(parts);
}

Series Restoration::SeriesOf(format::Blob saved) const {
  const Series whole = Series::Restore(saved.bytes, now_);
  return narrows() ? Narrowed(whole, ledger_.stretch) : whole;
}

void Restoration::OfPlace(const format::FoldedWorkers& record) {
  dropped_.sums.processes += record.processes;
  dropped_.sums.failed += record.failed;
}

void Restoration::OfPlace(const format::FoldedWorkerCalls& record) {
  AddTo(dropped_.calls, {{std::string(record.function),
                          {std::string(record.resource), record.calls, record.failures}}});
}

void Restoration::OfPlace(const format::FoldedWorkerTotals& record) {
  dropped_.Add(std::string(record.resource), {record.acquired, record.released});
}

void Restoration::OfProcess(const format::FoldedProcess& record) {
  process().training.steps_lost = true;
  Process& own = process();

  if (!after_stretch()) own.ending.time = TimeAtAge(now_, record.ending_age);
  own.sent_segments = record.sent_segments != 0;
  own.untraced_fds = record.untraced_fds;
  own.untraced_example = record.untraced_example;
  own.shm_device = record.shm_device;
  own.memory.copied = SeriesOf(record.copied);
  image_->heap().Restore(SeriesOf(record.heap));
  image_->RestoreTurnover(SeriesOf(record.turnover));
  memory_.ForgetSources(image_->context().process);
  image_->episodes().Resume();
}

void Restoration::OfProcess(const format::FoldedCalls& record) {
  CallInfo& call = image_->definitions().Call(record.call);
  call.releases = record.releases;
  call.others = record.others;
  call.failures = record.failures;
}

void Restoration::OfProcess(const format::FoldedAccount& record) {
  Account& account = image_->context().AccountOf(record.resource);
  account.acquired = record.acquired;
  account.released = record.released;
  account.inherited = record.inherited;
  account.peak = {record.peak, record.peak_bytes};
  account.peak_by_bytes = record.by_bytes != 0;
  if (!account.closed()) account.history.Restart(now_);
  const bool closed = record.closed != 0 && !after_stretch();
  if (closed) account.live = {record.live, record.live_bytes};
  for (Tally& tally : account.tallies) {
    if (tally.inherited) continue;
    account.SetAtPeak(tally, {});
    tally.peak = {};
    tally.course = {};
    if (closed) tally.live = {};
  }
}

void Restoration::OfProcess(const format::FoldedSite& record) {
  Account& account = image_->context().AccountOf(record.resource);
  const StackId stack = StackOf(record.stack, record.backward);
  Tally& tally =
      account.tallies[image_->context().TallyFor(account, stack, Lasting(record.what), false, {})];
  tally.stack = stack;
  tally.example = record.example;
  tally.since = TimeAtAge(now_, record.age);
  if (record.live != 0 && !after_stretch()) tally.live = {record.live, record.live_bytes};
  tally.released = record.released;
  tally.peak = {record.peak, record.peak_bytes};
  tally.course = Course::Restore(record.course.bytes, now_);
  if (!record.growth.bytes.empty()) {
    HighWaterMarks marks =
        RestoreHighWaterMarks(record.growth.bytes, now_, process().teardown.value_or(INT64_MAX));
    tally.peak = marks.peak;
    if (record.resource != format::kHeap) tally.course = std::move(marks.course);
  }
  if (narrows()) Narrow(tally, ledger_.stretch);
  account.SetAtPeak(tally, {record.at_peak, record.at_peak_bytes});
}

void Restoration::OfProcess(const format::FoldedHistory& record) {
  Account& account = image_->context().AccountOf(record.resource);
  if (account.closed()) return;
  const std::string_view saved = record.track.bytes;
  if (record.part == format::HistoryPart::kTotal) return account.history.Restore(saved, now_);
  if (record.part == format::HistoryPart::kInherited)
    return account.history.Restore(History::kInherited, saved);
  const auto tally = image_->context().TallyFor(account, StackOf(record.stack, record.backward),
                                                Lasting(record.what), false, {});
  account.history.Restore(account.tallies[tally].strand, saved);
}

void Restoration::OfProcess(const format::FoldedCardUse& record) {
  if (record.device == 0) return;
  CardUse& use = image_->gpu().UseOf(record.device);
  use.imported = record.imported != 0;
  use.peak_bytes = record.peak_bytes;
  if (record.has_context != 0) use.context = StackOf(record.stack, record.backward);
}

void Restoration::OfProcess(const format::FoldedHeap& record) {
  HeapSource& source = image_->heap().SourceAt(StackOf(record.stack));
  source.held = SeriesOf(record.series);
  source.allocated = record.allocated;
  source.blocks = record.blocks;
  const auto variance = std::bit_cast<double>(record.variance);
  source.variance = std::isfinite(variance) ? std::max(variance, 0.0) : 0;
  source.samples = record.samples;
  source.overwritten = record.overwritten;
}

void Restoration::OfProcess(const format::FoldedSource& record) {
  Account& account = image_->context().AccountOf(record.resource);
  const StackId stack = StackOf(record.stack, record.backward);
  const What what = Lasting(record.what);
  memory_.AddSource(image_->context().process,
                    image_->context().TallyFor(account, stack, what, false, record.example),
                    {Lasting(record.resource), stack, what, std::string(record.example),
                     SeriesOf(record.count), SeriesOf(record.bytes)});
}

void Restoration::OfProcess(const format::FoldedMisuse& record) {
  constexpr auto kLastKind = static_cast<uint64_t>(Misuse::Kind::kUnknown);
  if (narrows() && (TimeAtAge(now_, record.age) > ledger_.stretch.to ||
                    TimeAtAge(now_, record.last_age) < ledger_.stretch.from)) {
    return;
  }
  image_->handles().Restore({.kind = static_cast<Misuse::Kind>(std::min(record.kind, kLastKind)),
                             .call = std::string(record.function),
                             .resource = std::string(record.resource),
                             .stack = StackOf(record.stack),
                             .key = record.handle,
                             .time = TimeAtAge(now_, record.age),
                             .last_time = TimeAtAge(now_, record.last_age),
                             .repeats = record.repeats,
                             .what = Lasting(record.what),
                             .creator = StackOf(record.creator),
                             .destroyed = TimeAtAge(now_, record.destroyed_age)});
}

void Restoration::OfProcess(const format::FoldedUntraced& record) {
  const FdTable::Untraced fd = {std::string(record.name), TimeAtAge(now_, record.age),
                                record.sighting != format::Sighting::kOnce};
  if (record.sighting != format::Sighting::kAtFailure) return image_->fds().Restore(record.fd, fd);
  if (Scene* scene = image_->episodes().CurrentScene(Shortage::kFds))
    image_->fds().AddUntraced(fd, scene->holdings);
}

void Restoration::OfProcess(const format::FoldedTraffic& record) {
  if (record.what.empty()) return image_->fds().ExpectTraffic(record.released);
  Account& account = image_->context().AccountOf(format::kFd);
  const auto tally =
      image_->context().TallyFor(account, StackOf(record.stack), Lasting(record.what), false, {});
  account.tallies[tally].released = record.released;
}

void Restoration::OfProcess(const format::FoldedBackward& record) {
  image_->gpu().roles().backward() = StackOf(record.stack);
}

}  // namespace gputrace
