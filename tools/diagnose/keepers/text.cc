#include "tools/diagnose/keepers/text.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/keepers/idioms.h"
#include "tools/diagnose/keepers/kept_by.h"
#include "tools/symbolize/ownership.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// With fewer, the variable that has a shortage's largest part tells little.
constexpr uint64_t kLeastTellingLength = 8;

bool IsCache(const inspect::Keeper& keeper) { return keeper.type.ends_with("_lru_cache_wrapper"); }

bool Keeps(const inspect::Keeper& keeper, std::string_view type) {
  return keeper.type == type || keeper.element_type == type ||
         std::ranges::find(keeper.types_kept, type) != keeper.types_kept.end();
}

std::string NounOf(std::string_view type) {
  if (type == "torch.Tensor") return "tensor";
  if (type == "numpy.ndarray") return "array";
  if (type == "str") return "string";
  const std::string name(type.substr(type.rfind('.') + 1));
  return name.ends_with('s') ? name + " object" : name;
}

// "h5py 3.4.0", "libnccl.so.2"
std::string LibraryOf(const Blame& blame, const Holder& holder) {
  const NativeCall call = blame.NativeCallOf(holder.stack);
  const bool packaged = !call.package.empty();
  const std::string& version = packaged ? call.package_version : call.version;
  const std::string name = packaged ? call.package : std::string(BaseName(call.library));
  return version.empty() || name.ends_with(version) ? name : name + " " + version;
}

std::string Amounts(const Holder& holder, const KeptBy& kept) {
  if (!holder.resource->in_bytes() && kept.total == holder.amount.count) return "They are";
  const std::string amount = holder.resource->in_bytes()
                                 ? (kept.estimated ? "about " : "") + Bytes(kept.total)
                                 : Count(kept.total) + " of them";
  if (kept.outdated)
    return fmt::format("At the last look, {} in, {} were", Duration(kept.seen), amount);
  return (kept.estimated ? "A" + amount.substr(1) : amount) + " are";
}

Evidence Sentence(const Blame& blame, const Holder& holder, const KeptBy& kept, bool of_host) {
  const inspect::Keeper& keeper = kept.keeper;
  if (keeper.how == inspect::How::kNative) {
    return {fmt::format("No Python object keeps {}: native code in {} does.",
                        holder.resource->in_bytes() ? "it" : "them", LibraryOf(blame, holder))};
  }
  if (keeper.how == inspect::How::kGarbage) {
    return {fmt::format("{} garbage that waits for the collector, in {}{}{}", Amounts(holder, kept),
                        Count(keeper.length.value_or(1), "reference cycle"),
                        keeper.cycle.empty()
                            ? ""
                            : fmt::format(" through `{}`", fmt::join(keeper.cycle, "` and `")),
                        kept.site ? ", made at" : "."),
            kept.site};
  }
  // Growth of host memory leaves it to this sentence to show a line that does both.
  const bool shown = !of_host && kept.site && SameSite(*kept.site, holder.site);
  const std::optional<Site> site = shown ? std::nullopt : kept.site;
  return {fmt::format("{} kept by `{}`, {}{}", Amounts(holder, kept), keeper.path, Describe(keeper),
                      site ? ". It grows at" : "."),
          site};
}

std::string CureOfVariable(const Holder& holder, const KeptBy& kept) {
  const inspect::Keeper& keeper = kept.keeper;
  const std::string name = "`" + keeper.path + "`";
  if (kept.when_full != 0)
    return fmt::format("Lower the bound of {}, which is {}.", name, Count(*keeper.bound));
  if (IsCache(keeper) && !kept.of_library) {
    return fmt::format(
        "Give the cache of {} a maxsize. On a method it also keeps each `self`, which "
        "functools.cached_property does not.",
        name);
  }
  if (kept.of_library) {
    return fmt::format(
        "{} belongs to {}. Use its call that clears, closes or resets them, or try another "
        "version.",
        name,
        (keeper.owner.empty() ? keeper.path : keeper.owner).substr(0, keeper.owner.find('.')));
  }
  if (holder.what == kSharedTensor)
    return fmt::format(
        "Keep tensor.clone() or tensor.tolist() in {}, not the shared tensor itself.", name);
  if (holder.resource == resources::kProcesses)
    return fmt::format("Take them out of {}. {}", name, holder.resource->cure);
  if (!holder.resource->in_bytes() || holder.what == kMappedFile) {
    return fmt::format("{} each one when you are done with it and take it out of {}, or reuse one.",
                       IsThread(holder.resource) ? "Shut down" : "Close", name);
  }
  if (!keeper.length) {
    return fmt::format(
        "Do not let {} grow without end: keep only its latest part, or save the pieces as they "
        "come.",
        name);
  }
  if (holder.resource == resources::kTensor)
    return fmt::format("Move each to the CPU, or clear {} once you have used it.", name);
  return fmt::format("Keep less in {}: {}, or clear it once you have used it.", name,
                     keeper.type == "list" ? "only the latest, as deque(maxlen=N) does"
                                           : "take out the entries that you are done with");
}

std::string CureOfKeeper(const Blame& blame, const Holder& holder, const KeptBy& kept) {
  const inspect::Keeper& keeper = kept.keeper;
  switch (keeper.how) {
    case inspect::How::kGraph:
      return fmt::format(
          "Keep x.item() or x.detach() in `{}`: a tensor with a graph keeps all that the graph "
          "saved.",
          keeper.path);
    case inspect::How::kView:
      return fmt::format("Keep {} in `{}`: a view keeps all of what it was taken from.",
                         Keeps(keeper, "torch.Tensor")    ? "x.clone()"
                         : Keeps(keeper, "numpy.ndarray") ? "x.copy()"
                                                          : "a copy",
                         keeper.path);
    case inspect::How::kTraceback:
      return fmt::format(
          "Keep str(error) or traceback.format_exc() in `{}`: an exception keeps the locals of "
          "every frame that it passed through.",
          keeper.path);
    case inspect::How::kGarbage:
      return "Break the cycle, as with a weakref or by clearing that attribute, or call "
             "gc.collect() every few steps. Python counts objects, and not their size, to decide "
             "when to collect.";
    case inspect::How::kNative:
      return fmt::format(
          "{} is inside {}. Try another version, and look for a setting that bounds or clears its "
          "cache.",
          blame.NativeCallOf(holder.stack).foreign
              ? "Unless the call hands over something for you to free, the leak"
              : "The leak",
          LibraryOf(blame, holder));
    case inspect::How::kDirect:
      break;
  }
  return CureOfVariable(holder, kept);
}

std::string Acquitted(const Holder& holder, const KeptBy& kept) {
  if (kept.acquittal != KeptBy::Acquittal::kBounded)
    return "One call made it all and holds it, so it is most likely that call's result.";
  return fmt::format("It stops growing at {}, with about {}, which fits.",
                     Count(*kept.keeper.bound, "item"),
                     Quantity(kept.when_full, holder.resource->in_bytes()));
}

// Otherwise the job may need all that the keeper has, as it does a model's weights.
bool IsLeak(const Finding& finding) {
  if (finding.step) return finding.pattern == Pattern::kLeak;
  const Holder& top = finding.holders[0];
  const inspect::How how = top.kept_by ? top.kept_by->keeper.how : inspect::How::kDirect;
  return finding.cause->kind->grows || finding.cause == &causes::kFdLeak ||
         how == inspect::How::kGarbage || how == inspect::How::kTraceback ||
         std::ranges::any_of(finding.effects, [&](const Finding& effect) {
           return effect.cause->kind->grows && !effect.holders.empty() &&
                  HaveSameKeeper(top, effect.holders[0]);
         });
}

// What a shortage says of its limit still holds.
void Prescribe(Finding& finding, std::string cure) {
  const FindingKind* kind = finding.cause->kind;
  if (kind->grows || kind == &kinds::kGpuOom) finding.advice.clear();
  if (kind != &kinds::kHostOom && !finding.advice.empty())
    finding.advice.erase(finding.advice.begin());
  finding.advice.insert(finding.advice.begin(), std::move(cure));
}

}  // namespace

std::string Describe(const inspect::Keeper& keeper) {
  const std::string noun = IsCache(keeper) ? "cache" : NounOf(keeper.type);
  const bool vowel = noun.find_first_of("aeiouAEIOU") == 0;
  std::string text = (vowel ? "an " : "a ") + noun;
  const bool plain = IsCache(keeper) || keeper.element_type.empty();
  if (keeper.length)
    text += " of " + Count(*keeper.length, plain ? "item" : NounOf(keeper.element_type));
  if (keeper.bound < uint64_t{INT32_MAX} && keeper.bound) text += " out of " + Count(*keeper.bound);
  // The path alone does not say where to find these.
  if (keeper.frame) {
    text += " in " + keeper.frame->function;
  } else if (keeper.owner.find("<locals>") != std::string::npos ||
             keeper.path.starts_with("self.")) {
    text += " in " + std::string(absl::StripPrefix(keeper.owner, "__main__."));
  }
  if (keeper.how == inspect::How::kGraph) text += ", through the autograd graph";
  if (keeper.how == inspect::How::kView) text += ", through views of larger blocks";
  if (keeper.how == inspect::How::kTraceback) text += ", through tracebacks";
  return text;
}

void TellOfKeeper(const Blame& blame, Finding& finding) {
  if (!IsAboutKeeping(finding)) return;
  const Holder& top = finding.holders[0];
  const bool leak = IsLeak(finding);
  if (const KeptBy* kept = top.kept_by.get()) {
    // A role tells more than a variable does.
    const bool needed = top.role.value_or(TensorRole::kOther) != TensorRole::kOther &&
                        top.role != TensorRole::kKept;
    // Nor does the argument of the call that is copying it.
    const bool in_hand = finding.own_cure && kept->keeper.frame && !kept->keeper.users;
    if (!in_hand && (leak || (kept->keeper.length >= kLeastTellingLength && !needed))) {
      // It follows the sentence that says what is held, where there is one.
      auto at = finding.evidence.begin();
      if (!finding.Is(kinds::kHostGrowth))
        at = std::ranges::find_if(finding.evidence, [&](const Evidence& said) {
          return !said.text.empty() && said.site && SameSite(*said.site, top.site);
        });
      if (!finding.Is(kinds::kHostGrowth) && at != finding.evidence.end()) ++at;
      finding.evidence.insert(at, Sentence(blame, top, *kept, finding.Is(kinds::kHostGrowth)));
    }
    if (kept->acquittal != KeptBy::Acquittal::kNone) {
      finding.evidence.push_back({Acquitted(top, *kept)});
      return finding.advice.clear();
    }
    if (kept->when_full != 0) {
      finding.evidence.push_back(
          {fmt::format("Its bound does not help: when full it takes about {}.",
                       Quantity(kept->when_full, top.resource->in_bytes()))});
    }
    if (leak && !finding.own_cure) Prescribe(finding, CureOfKeeper(blame, top, *kept));
  }
  if (const Idiom* idiom = IdiomOf(blame, top)) Prescribe(finding, std::string(idiom->cure));
}

}  // namespace gputrace
