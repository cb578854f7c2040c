// What one process holds of one resource, by the code that acquired it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tools/ledger/amount.h"
#include "tools/ledger/course.h"
#include "tools/ledger/history.h"
#include "tools/ledger/stack_table.h"

namespace gputrace {

inline constexpr What kSharedTensor = "PyTorch shared tensor";
inline constexpr What kSegment = "shared-memory segment";
inline constexpr What kPrivateMemory = "anonymous mapping";
inline constexpr What kSharedMapping = "shared anonymous mapping";
inline constexpr What kMappedFile = "mapped file";
inline constexpr What kInotifyFd = "inotify fd";
inline constexpr What kRunningThread = "running thread";

struct Tally {
  Amount Gained() const {
    return {live.count - std::min(live.count, before.count),
            live.bytes - std::min(live.bytes, before.bytes)};
  }

  StackId stack = 0;  // The first of those with this path.
  What what;
  bool inherited = false;
  std::string example;  // A name, if they have names.
  Time since = -1;      // When it first held anything.
  uint64_t released = 0;
  Amount live;
  Amount before;  // `live` when the stretch that is reported on began.
  Amount peak;    // Of what it has gained since, in each unit by itself.
  Course course;  // Likewise, until the work ended. The heap's sources have series instead.

  // `live` as of the account's peak number `peak_seen`.
  Amount at_peak;
  uint64_t peak_seen = 0;

  History::StrandId strand = History::kInherited;
};

class Account {
 public:
  using TallyId = uint32_t;

  TallyId TallyFor(uint64_t path, StackId stack, What what, bool inherited, std::string_view name) {
    const auto [entry, added] = ids_.try_emplace({path, what.data(), inherited}, tallies.size());
    if (!added) return entry->second;
    // The same words from a checkpoint lie at another address.
    const auto [same, first] = ids_by_text_.try_emplace({path, what, inherited}, tallies.size());
    if (first) tallies.push_back({stack, what, inherited, std::string(name)});
    if (first && !inherited && !closed_) tallies.back().strand = history.Add(stack, what);
    return entry->second = same->second;
  }

  // Negative changes wrap, as unsigned sums do.
  void Change(TallyId id, Time time, int count, uint64_t bytes) {
    if (closed_) return;
    Tally& tally = tallies[id];
    SetAtPeak(tally, AtPeak(tally));
    if (tally.since < 0) tally.since = time;
    for (Amount* amount : {&tally.live, &live}) {
      amount->count += count;
      amount->bytes += bytes;
    }
    if (count < 0) ++tally.released;
    history.Change(tally.strand, time, count, bytes, peak_by_bytes);
    const Amount gained = tally.Gained();
    tally.peak = Most(tally.peak, gained);
    if (follows_courses) tally.course.Add(time, gained);
    if (peak_by_bytes ? live.bytes > peak.bytes : live.count > peak.count) {
      ++peaks_;
    }
    peak = Most(peak, live);
  }

  // A tally that has not changed since the peak still holds what it held then.
  Amount AtPeak(const Tally& tally) const {
    return tally.peak_seen == peaks_ ? tally.at_peak : tally.live;
  }

  void SetAtPeak(Tally& tally, Amount amount) const {
    tally.at_peak = amount;
    tally.peak_seen = peaks_;
  }

  // Whether any report would show the tally, were the account closed now.
  bool Shows(const Tally& tally) const {
    constexpr Amount kNotable = {4, 16 << 20};
    return tally.live.count != 0 || AtPeak(tally).count != 0 ||
           tally.peak.count >= kNotable.count || tally.peak.bytes >= kNotable.bytes;
  }

  // Counts from here on, as if what is held had been inherited.
  void Restart(Time now) {
    if (!closed_) history.Restart(now);
    acquired = released = 0;
    inherited = live.count;
    peak = live;
    ++peaks_;
    for (Tally& tally : tallies) {
      tally.before = tally.live;
      tally.released = 0;
      tally.peak = {};
      tally.course = {};
    }
  }

  // Freezes the account as its process ends, and drops the tallies that no report would show.
  void Close() {
    closed_ = true;
    history.Close();
    ids_ = {};
    ids_by_text_ = {};
    std::erase_if(tallies, [&](const Tally& tally) { return !Shows(tally); });
    std::ranges::stable_sort(tallies, {}, &Tally::since);  // As they were before any folding.
    tallies.shrink_to_fit();
  }
  bool closed() const { return closed_; }

  uint64_t acquired = 0;
  uint64_t released = 0;
  uint64_t inherited = 0;
  Amount live;
  Amount peak;  // Of each by itself.
  bool peak_by_bytes = false;
  bool follows_courses = true;
  std::vector<Tally> tallies;
  History history;

 private:
  absl::flat_hash_map<std::tuple<uint64_t, const void*, bool>, TallyId> ids_;
  std::map<std::tuple<uint64_t, What, bool>, TallyId> ids_by_text_;
  uint64_t peaks_ = 0;
  bool closed_ = false;
};

}  // namespace gputrace
