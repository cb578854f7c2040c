#include "tools/diagnose/heap_leak.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "tools/ledger/less.h"
#include "tools/symbolize/ownership.h"

namespace gputrace {
namespace {

using Sources = std::vector<const HeapSource*>;

// How long a climb must last to be no start-up. A brief one needs more bytes, from many calls.
constexpr Time kLeastHeapSpan = 5 * kSecond;
constexpr Time kLeastBriefSpan = kSecond;
constexpr uint64_t kLeastBriefBytes = 64 << 20;
constexpr uint64_t kLeastBriefSamples = 16;
// Building or loading a large model takes this long, and so can CUDA's loading of its kernels.
constexpr Time kLongestPreparation = 60 * kSecond;
// The whole heap must show this much of a part's gain, or the memory only changed hands.
constexpr uint64_t kLeastShareInWhole = 4;
// One lost free among so many samples does not make a leak.
constexpr uint64_t kSamplesPerOverwrite = 100;

bool IsCudas(const NativeCall& call) {
  const std::string_view name = BaseName(call.library);
  return name.starts_with("libcuda") || name.starts_with("libnv");
}

class LeakSearch {
 public:
  LeakSearch(const Blame& blame, ProcessId id)
      : blame_(blame),
        process_(blame.process(id)),
        work_end_(process_.work_end()),
        leak_{.process = id} {}

  // A leak may show in one stack, in one line whose stacks vary, or only in the sum of many lines.
  std::optional<HeapLeak> Run(const std::function<bool(StackId)>& wanted) {
    // Nearly every process is settled here, before any of its stacks has to be named.
    Sources all;
    for (const HeapSource& source : process_.heap.sources) {
      if (!source.held.empty() && !FreedUnseen(source)) all.push_back(&source);
    }
    if (process_.heap.in_use.High(0, work_end_) < kLeastHeapGrowth) return std::nullopt;
    std::erase_if(all, [&](const HeapSource* source) {
      if (wanted && !wanted(source->stack)) return true;
      return HasPython(*source) && blame_.OriginOf(source->stack).importing;
    });
    std::map<std::string, Sources> lines;
    for (const HeapSource* source : all) {
      Try({source});
      lines[LineOf(*source)].push_back(source);
    }
    for (const auto& [line, sources] : lines) Try(sources);
    TryTogether(all, lines);
    if (found_.empty()) return std::nullopt;
    leak_.sources.assign(found_.begin(), found_.end());
    return leak_;
  }

 private:
  const StackParts& PartsOf(const HeapSource& source) const {
    return blame_.ledger().stacks.stacks[source.stack];
  }
  bool HasPython(const HeapSource& source) const { return PartsOf(source).python != 0; }

  // Native code goes by its thread's start and the call to malloc, which need no symbols.
  std::string LineOf(const HeapSource& source) const {
    if (HasPython(source)) return SiteKey(blame_.SiteOf({leak_.process, source.stack}));
    const FrameLink& caller = blame_.ledger().stacks.native_frames[PartsOf(source).native];
    return absl::StrCat(PartsOf(source).thread_start, " ", caller.code, " ", caller.at);
  }

  // A start-up whose steps each take some memory also climbs, so lines must gain again and again.
  void TryTogether(const Sources& all, const std::map<std::string, Sources>& lines) {
    const auto climb = FindClimb(all, work_end_);
    if (!climb || !climb->steady) return;
    Sources repeating;
    for (const auto& [line, sources] : lines) {
      const uint64_t late = Held(sources, climb->late());
      if (Held(sources, climb->settled()) < late && late < Held(sources, climb->top))
        repeating.insert(repeating.end(), sources.begin(), sources.end());
    }
    Try(repeating);
  }

  void Try(const Sources& sources) {
    const auto climb = FindClimb(sources, work_end_);
    if (!climb || !ShowsInWhole(*climb)) return;
    const auto gain = [&](const HeapSource* source) {
      return Less(source->held.At(climb->top), source->held.At(climb->settled()));
    };
    const HeapSource& main = **std::ranges::max_element(sources, {}, gain);
    const bool never_freed = NeverFreed(main, *climb);
    if (gain(&main) == 0 || !IsEnough(sources, main, *climb, never_freed)) return;
    std::ranges::copy_if(sources, std::inserter(found_, found_.end()), gain);
    if (climb->settled_gain <= leak_.climb.settled_gain) return;
    leak_.climb = *climb;
    leak_.never_freed = never_freed;
  }

  static uint64_t Held(const Sources& sources, Time time) {
    uint64_t bytes = 0;
    for (const HeapSource* source : sources) bytes += source->held.At(time);
    return bytes;
  }

  bool ShowsInWhole(const HeapClimb& climb) const {
    const Series& whole = process_.heap.in_use;
    return Less(whole.High(climb.late(), climb.top), whole.Low(climb.settled(), climb.late())) >=
           climb.settled_gain / kLeastShareInWhole;
  }

  // Python frees what its objects own as it shuts down.
  bool NeverFreed(const HeapSource& source, const HeapClimb& climb) const {
    return process_.python_version != 0 && process_.ending.how == Ending::How::kExited &&
           process_.teardown && source.left > source.held.At(climb.top) / 2;
  }

  bool IsEnough(const Sources& sources, const HeapSource& main, const HeapClimb& climb,
                bool never_freed) const {
    if (climb.steady && climb.span() >= kLongestPreparation) return true;
    // A tool that the job runs, such as a compiler, grows until it is done.
    const Origin& origin = blame_.OriginOf(main.stack);
    if (process_.parent && process_.python_version == 0 && !origin.site.users()) return false;
    const NativeCall call = blame_.NativeCallOf(main.stack);
    if (origin.whole_model || call.loading || IsCudas(call)) return false;
    if (climb.steady && climb.span() >= kLeastHeapSpan) return true;
    uint64_t samples = 0;
    for (const HeapSource* source : sources) samples += source->samples;
    if (samples < kLeastBriefSamples) return false;
    // The user's own loop calls a library, and nothing ever gives back what that takes. The pace
    // may be uneven, as it is when the job's neighbours slow it down.
    if (never_freed && !call.interpreter && (call.foreign || origin.direct)) return true;
    return climb.steady && climb.span() >= kLeastBriefSpan &&
           Held(sources, climb.top) >= kLeastBriefBytes;
  }

  const Blame& blame_;
  const Process& process_;
  Time work_end_;
  HeapLeak leak_;
  std::set<const HeapSource*> found_;
};

}  // namespace

bool FreedUnseen(const HeapSource& source) {
  return source.overwritten > source.samples / kSamplesPerOverwrite;
}

std::optional<HeapLeak> FindHeapLeak(const Blame& blame, ProcessId id,
                                     const std::function<bool(StackId)>& wanted) {
  if (blame.process(id).has_holes()) return std::nullopt;
  return LeakSearch(blame, id).Run(wanted);
}

}  // namespace gputrace
