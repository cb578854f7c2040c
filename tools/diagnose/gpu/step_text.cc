// A card that is full of live tensors, in words: a leak, or a step that needs more.
#include <algorithm>

#include "tools/diagnose/gpu/facts.h"
#include "tools/diagnose/keepers/kept_by.h"
#include "tools/ledger/stages.h"

namespace gputrace {
namespace {

// Batches of real data vary by less.
constexpr double kFarLarger = 1.5;
constexpr size_t kOtherFitsListed = 3;

std::string NameOfStep(const StepReport& step, const StepNeed& need) {
  if (need.loading) return "the model";
  if (step.number == 0) return "the job";
  return step.number == 1 ? "the first step" : "step " + Count(step.number);
}

std::string Estimate(const StepReport& step, uint64_t bytes) {
  return (step.at_least ? "at least " : "about ") + Bytes(bytes);
}

std::string BatchOf(const Remedy& remedy, const StepNeed& need) {
  if (need.batch == 0)
    return fmt::format("a smaller batch, at most 1/{} of this one", remedy.parts);
  return fmt::format("a smaller batch, of {}{} in place of {}", need.at_least ? "at most " : "",
                     Count(need.batch / remedy.parts), Count(need.batch));
}

// To follow "use".
std::string Describe(const Remedy& remedy, const StepNeed& need) {
  switch (remedy.kind) {
    case Remedy::Kind::kFusedOptimizer:
      return "fused=True in " + (need.optimizer.empty() ? "the optimizer" : need.optimizer);
    case Remedy::Kind::kSmallerBatch:
      return BatchOf(remedy, need);
    case Remedy::Kind::kCheckpointing:
      return "activation checkpointing on each layer";
    case Remedy::Kind::kEightBitOptimizer:
      return "an 8-bit optimizer";
    case Remedy::Kind::kHalfPrecision:
      return "a model in bfloat16";
    case Remedy::Kind::kSharding:
      return fmt::format("FSDP, to shard the model over {} GPUs", remedy.parts);
    case Remedy::Kind::kNoGrad:
      return "torch.no_grad(), if this is inference";
  }
  return "";
}

std::string Describe(const Fit& fit, const StepNeed& need) {
  std::string text;
  for (const Remedy& remedy : fit.remedies)
    text += (text.empty() ? "" : " and ") + Describe(remedy, need);
  return text;
}

// " in model.layers.*.mlp", for a holder that a module made.
std::string InModule(const Words& out) {
  const std::string module = out.blame.ModuleOf(out.top().stack);
  return module.empty() ? "" : " in " + module;
}

// Another process has mapped memory of this card, and nothing in this one's Python has the tensors.
bool IsHeldForPeer(const GpuEvidence& e, const Words& out) {
  const KeptBy* kept = out.top().kept_by.get();
  return kept != nullptr && kept->keeper.how == inspect::How::kNative &&
         std::ranges::any_of(out.blame.index().UsersOf(e.scene.card), [&](ProcessId id) {
           const Process& other = out.blame.process(id);
           return &other != &out.process() && UseOf(other, e.scene.card)->imported;
         });
}

void TellOfPile(const GpuEvidence& e, const StepReport& step, Words& out) {
  const Holder& top = out.top();
  if (e.pile->extended) {
    out.SayAt(top.site, "Each step replaces {} with a larger copy, and needs room for both, at",
              Bytes(top.amount.bytes));
  } else {
    out.SayAt(top.site, "Earlier steps left {} ({}) behind. They are made{} at",
              Count(top.amount.count, "tensor"), Bytes(top.amount.bytes), InModule(out));
  }
  if (!step.at_least && step.needs != 0 && e.user.progress.has_model)
    out.Say("One step needs about {}, so the batch is not the cause.", Bytes(step.needs));
  if (e.pile->extended && e.pinned_idle() > e.shortfall)
    out.Say("The gaps in the cache follow from that, and are not the cause.");

  if (IsHeldForPeer(e, out)) {
    out.finding.own_cure = true;
    out.Say("Another process has opened this one's memory through CUDA IPC.");
    return out.Advise(
        "PyTorch frees a tensor that was sent over CUDA IPC only when each sending has been "
        "received "
        "and let go exactly once. Send it anew for each use, or share one buffer and copy into "
        "it.");
  }
  const KeptBy* kept = top.kept_by.get();
  if (kept != nullptr && kept->keeper.how == inspect::How::kGraph &&
      !e.user.progress.has_backward && e.outline != nullptr && !e.outline->optimizer.empty()) {
    out.finding.own_cure = true;
    return out.Advise(fmt::format(
        "No backward pass has run yet. Call backward() every few steps and then detach `{}`, or "
        "run the loop under torch.no_grad() if it needs no gradient.",
        kept->keeper.path));
  }
  out.finding.own_cure = e.pile->extended || top.role == TensorRole::kParameters;
  const bool by_model = Stages(out.blame.ledger().stacks).Of(top.stack).model_call != 0;
  out.Advise(
      e.pile->extended ? "Move each piece to the CPU and join them once at the end, or keep only "
                         "what you need of each."
      : top.role == TensorRole::kParameters ? "Delete each model, with its optimizer, before you "
                                              "make the next. To keep one, move it to the CPU."
      : by_model ? "Find what keeps the model's results from step to step, and keep x.item() or "
                   "x.detach().cpu() there. Evaluate under torch.no_grad()."
                 : "Find what keeps that line's tensors from step to step, and let go of them or "
                   "move them to the CPU.");
}

void TellOfCulprit(const GpuEvidence& e, Words& out) {
  const Holder& top = out.top();
  const StepNeed& need = e.need;
  const std::string bytes = Bytes(top.amount.bytes);
  if (top.role == TensorRole::kOptimizer) {
    out.Say("{} state takes {}{}, beside {} of parameters and {} of gradients.",
            need.optimizer.empty() ? "The optimizer's" : need.optimizer + "'s",
            need.state > e.table.tensors[TensorRole::kOptimizer] ? "about " : "", Bytes(need.state),
            Bytes(need.parameters), Bytes(need.gradients));
  } else if (top.role == TensorRole::kActivations && need.per_layer != 0 && need.layers != 0 &&
             e.outline->layers_done) {
    out.Say("It had come to layer {} of {}, and each keeps {}{}.",
            Count(*e.outline->layers_done + 1), Count(need.layers), Bytes(need.per_layer),
            need.may_be_inference ? "" : " for the backward pass");
  } else if (top.role != TensorRole::kParameters || !SameSite(top.site, out.call().site)) {
    const std::string size = CommonSize(top);
    out.SayAt(top.site, "{} is in use, in {}{} from", bytes, Count(top.amount.count, "tensor"),
              size.empty() ? "" : " (" + size + ")");
  }
}

void TellOfWorkingSet(const GpuEvidence& e, const StepReport& step, Words& out) {
  const StepNeed& need = e.need;
  TellOfCulprit(e, out);
  const bool outlier = need.larger >= kFarLarger && step.number > 2;
  if (outlier) {
    out.Say(
        "Its tensors are {:.1f} times as large as in any of the {} before, which needed {} at "
        "most.",
        need.larger, Count(step.number - 1, "step"), Bytes(e.user.progress.highest_peak));
  }
  const auto by_batch = [](const Fit& fit) {
    return std::ranges::count(fit.remedies, Remedy::Kind::kSmallerBatch, &Remedy::kind) != 0;
  };
  const bool batch_matters =
      std::ranges::any_of(step.fits, by_batch) ||
      need.Peak({{Remedy::Kind::kSmallerBatch, need.batch != 0 ? need.batch : UINT32_MAX}}) <=
          step.room;
  if (e.user.progress.has_model && !need.loading && step.number != 0 && !need.generating) {
    // A loop whose steps do not show is all in its first.
    const bool sure = step.number > 1 || e.user.progress.has_backward || !need.at_least;
    const std::string_view batch = need.batch == 1 ? "is 1 already" : "is not the cause";
    if (sure)
      out.Say("Nothing leaks{}.", batch_matters ? "" : fmt::format(", and the batch {}", batch));
    if (!sure && !batch_matters) out.Say("The batch {}.", batch);
  }

  if (Stages(out.blame.ledger().stacks).Of(e.failure.stack).in_bulk) {
    return out.Advise(
        "Make this copy on the CPU, as torch.load(path, map_location=\"cpu\") does. "
        "load_state_dict() then moves one tensor at a time.");
  }
  if (outlier) {
    return out.Advise(
        "Find the input that makes this step so large. Cut or skip such inputs, or size each batch "
        "by "
        "its longest one.");
  }
  if (step.fits.empty() && out.top().role == TensorRole::kOther && e.user.progress.has_model &&
      out.top().amount.bytes > e.live / 2) {
    return out.Advise("Keep that data on the CPU, and move to the GPU what each step needs of it.");
  }
  if (step.fits.empty()) {
    return out.Advise(
        need.parameters > need.rest && !step.at_least
            ? "No one or two changes would be enough: use a larger card, or a smaller model."
        : need.loading ? "Load the model in a lower precision, or spread it over more GPUs."
                       : "Work in smaller pieces, or keep on the CPU what the work at hand "
                         "does not need.");
  }
  std::vector<std::string> others;
  for (size_t i = 1; i < step.fits.size() && others.size() < kOtherFitsListed; ++i)
    others.push_back(
        fmt::format("{} ({})", Describe(step.fits[i], need), Bytes(step.fits[i].peak)));
  if (!others.empty()) out.Say("By estimate it would also fit with: {}.", fmt::join(others, "; "));
  out.Advise(fmt::format("Use {}. It should then need {}.", Describe(step.fits[0], need),
                         Estimate(step, step.fits[0].peak)));
}

}  // namespace

std::string VerdictOnStep(const GpuEvidence& facts, const Words& out) {
  const StepReport& step = *out.finding.step;
  if (facts.pile && step.leak != 0)
    return fmt::format("a leak of {} a step, for {}", Bytes(step.leak),
                       Count(step.leak_steps, "step"));
  if (facts.pile) return fmt::format("a leak of {}", Bytes(facts.pile->bytes()));
  // Then rounding or gaps took the rest, and the figures would only puzzle.
  if (step.needs <= step.room) return "";
  if (Bytes(step.needs) == Bytes(step.room)) {
    return fmt::format("{} needs more than the {} that there is room for",
                       NameOfStep(step, facts.need), Bytes(step.room));
  }
  return fmt::format("{} needs {}, and there is room for {}", NameOfStep(step, facts.need),
                     Estimate(step, step.needs), Bytes(step.room));
}

void TellOfStep(const GpuEvidence& facts, Words& out) {
  const StepReport& step = *out.finding.step;
  facts.pile ? TellOfPile(facts, step, out) : TellOfWorkingSet(facts, step, out);
}

}  // namespace gputrace
