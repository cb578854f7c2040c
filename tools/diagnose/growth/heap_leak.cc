#include "tools/diagnose/growth/heap_leak.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "tools/diagnose/growth/lines.h"
#include "tools/diagnose/growth/work.h"
#include "tools/ledger/less.h"
#include "tools/symbolize/ownership.h"

namespace gputrace {
namespace {

// The whole heap must show this much of a part's gain, or the memory only changed hands.
constexpr uint64_t kLeastShareInWhole = 4;
// One lost free among so many samples does not make a leak.
constexpr uint64_t kSamplesPerOverwrite = 100;
// CUDA loads its kernels as they are first needed, and they take less than this.
constexpr uint64_t kMostKernelBytes = 1 << 30;

// Each block that takes the place of another is a new draw of the sampler.
double WanderOf(const HeapSource& source) {
  const uint64_t held = source.held.High(0, INT64_MAX);
  return 2 * source.VarianceOf(std::min(held, Less(source.allocated, held)));
}

bool IsLoading(const NativeCall& call) {
  const std::string_view name = BaseName(call.library);
  return call.loading || name.starts_with("libcuda") || name.starts_with("libnv");
}

class HeapSearch {
 public:
  HeapSearch(const Blame& blame, ProcessId id)
      : blame_(blame), id_(id), process_(blame.process(id)) {}

  std::optional<HeapLeak> Run(const std::function<bool(StackId)>& wanted) {
    const uint64_t least = LeastHeapGrowth(process_.heap);
    // Nearly every process is settled here, before any of its stacks has to be named.
    if (process_.heap.in_use.High(0, process_.work_end()) < least) return std::nullopt;
    for (const HeapSource& source : process_.heap.sources) {
      if (source.held.empty() || FreedUnseen(source) || (wanted && !wanted(source.stack))) continue;
      if (HasPython(source) && blame_.OriginOf(source.stack).importing) continue;
      sources_.push_back(&source);
      strands_.push_back({LineOf(source), source.held.floors(), WanderOf(source)});
    }
    std::vector<GrowingLine> lines = FindGrowingLines(strands_, WorkOf(blame_, id_), least);
    std::erase_if(lines, [&](const GrowingLine& line) { return !ShowsInWhole(line.growth); });
    std::vector<HeapLeak> leaks;
    for (const GrowingLine& line : lines) {
      if (auto leak = Decide(line, GainOf(lines))) leaks.push_back(*std::move(leak));
    }
    return Joined(std::move(leaks));
  }

 private:
  const StackParts& PartsOf(const HeapSource& source) const {
    return blame_.ledger().stacks.stacks[source.stack];
  }
  bool HasPython(const HeapSource& source) const { return PartsOf(source).python != 0; }

  // Native code goes by its thread's start and the call to malloc, which need no symbols.
  std::string LineOf(const HeapSource& source) const {
    if (HasPython(source)) return SiteKey(blame_.SiteOf({id_, source.stack}));
    const FrameLink& caller = blame_.ledger().stacks.native_frames[PartsOf(source).native];
    return absl::StrCat(PartsOf(source).thread_start, " ", caller.code, " ", caller.at);
  }

  bool ShowsInWhole(const Growth& growth) const {
    const Series& whole = process_.heap.in_use;
    const Time middle = growth.from + growth.span() / 2;
    return Less(whole.High(middle, growth.top), whole.Low(growth.from, middle)) >=
           growth.gain / kLeastShareInWhole;
  }

  std::optional<HeapLeak> Decide(const GrowingLine& line, uint64_t all_gained) const {
    const Growth& growth = line.growth;
    const HeapSource& main = *sources_[line.strands[0]];
    HeapLeak leak = {.process = id_, .growth = growth, .gain = growth.gain};
    Suspect suspect = {id_, resources::kHeap, main.stack, growth, {}, 0, all_gained};
    for (const size_t i : line.strands) {
      const uint64_t bytes = FloorAt(strands_[i].floors, growth.top);
      leak.shares.push_back({id_, sources_[i], bytes});
      suspect.held.bytes += bytes;
    }
    // The estimates are of one stack: the line's others may make blocks of quite another size.
    const uint64_t block =
        std::max<uint64_t>(main.allocated / std::max<uint64_t>(main.blocks, 1), 1);
    suspect.held.count = suspect.held.bytes / block;
    suspect.released = Less(main.blocks, leak.shares[0].bytes / block);
    // Python frees what its objects own as it shuts down.
    leak.never_freed = process_.python_version != 0 && process_.teardown &&
                       process_.ending.how == Ending::How::kExited &&
                       main.left > leak.shares[0].bytes / 2;
    if (leak.never_freed) {
      const NativeCall call = blame_.NativeCallOf(main.stack);
      leak.lost = suspect.lost = !call.library.empty() && !call.interpreter &&
                                 (call.foreign || blame_.OriginOf(main.stack).direct);
    }
    leak.excuse = ExcuseFor(blame_, suspect);
    const auto severity = SeverityOf(blame_, suspect, leak.excuse);
    if (!severity || (growth.gain < kMostKernelBytes && IsLoading(blame_.NativeCallOf(main.stack))))
      return std::nullopt;
    leak.severity = *severity;
    return leak;
  }

  static std::optional<HeapLeak> Joined(std::vector<HeapLeak> leaks) {
    if (leaks.empty()) return std::nullopt;
    std::ranges::stable_sort(leaks, std::greater(), [](const HeapLeak& leak) {
      return std::pair(leak.severity, leak.gain);
    });
    HeapLeak joined = leaks[0];
    for (const HeapLeak& other : std::span(leaks).subspan(1)) {
      if (other.excuse != joined.excuse) continue;
      joined.shares.insert(joined.shares.end(), other.shares.begin(), other.shares.end());
      const Time both = std::min(joined.growth.to, other.growth.to) -
                        std::max(joined.growth.from, other.growth.from);
      joined.gain += static_cast<uint64_t>(static_cast<double>(other.gain) *
                                           static_cast<double>(std::max<Time>(both, 0)) /
                                           static_cast<double>(other.growth.span()));
    }
    return joined;
  }

  const Blame& blame_;
  ProcessId id_;
  const Process& process_;
  std::vector<const HeapSource*> sources_;
  std::vector<Strand> strands_;  // One for each.
};

}  // namespace

bool FreedUnseen(const HeapSource& source) {
  return source.overwritten > source.samples / kSamplesPerOverwrite;
}

std::optional<HeapLeak> FindHeapLeak(const Blame& blame, ProcessId id,
                                     const std::function<bool(StackId)>& wanted) {
  if (blame.process(id).has_holes()) return std::nullopt;
  return HeapSearch(blame, id).Run(wanted);
}

}  // namespace gputrace
