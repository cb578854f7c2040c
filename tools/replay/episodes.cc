#include "tools/replay/episodes.h"

#include <algorithm>

namespace gputrace {
namespace {

// Failures this close together are one episode: a first one, and what its handling ran into.
constexpr Time kEpisodeGap = kSecond;
// Describing a scene takes time in proportion to what is held, and a job can fail very often.
constexpr Time kSceneLife = 100 * kMillisecond;
// Counts and snapshots follow their failure within the hook's own wait.
constexpr Time kFactsDelay = kSecond;
// Between the driver's last refusal and PyTorch's, it may hand back a card's worth of memory.
constexpr Time kRetryTime = 30 * kSecond;
// Calls that follow each other more closely are one round of work, however many they are.
constexpr Time kRoundPause = 50 * kMillisecond;
// Smaller requests are too common for an equal size to mark a retry. PyTorch may hand out a block
// that is this much larger than the request.
constexpr uint64_t kTellingSize = 1 << 20;

ResourceTable TableOf(const Failure& failure) { return ResourceNamed(failure.resource).table; }

}  // namespace

// Counts are rate-limited. The last ones stand until newer ones arrive.
void Episodes::Describe(Shortage shortage, const std::function<void(Scene&)>& describe) {
  std::shared_ptr<Scene>& scene = scenes_[shortage];
  scene = std::make_shared<Scene>(
      Scene{.time = context_.now, .usage = scene ? scene->usage : std::nullopt});
  describe(*scene);
}

void Episodes::Restore(Failure failure, Failure*& known,
                       const std::function<void(Scene&)>& describe) {
  constexpr uint64_t kLongest = uint64_t{1} << 58;
  const format::FoldedFailure run = *std::exchange(expected_, std::nullopt);
  const auto has = [&](uint64_t bit) { return (run.outcome & bit) != 0; };
  if (scenes_[failure.shortage] == nullptr || !has(format::kFailureSceneKnown))
    Describe(failure.shortage, describe);
  failure.scene = scenes_[failure.shortage];
  failure.time = context_.now;
  failure.last_time = context_.now + static_cast<Time>(std::min(run.lasted, kLongest));
  failure.repeats = run.repeats;
  failure.earlier_runs = run.earlier_runs;
  failure.episode = run.episode;
  failure.recovered = has(format::kFailureRecovered);
  failure.call_worked_later = has(format::kFailureCallWorked);
  failure.driver_refused = has(format::kFailureDriverRefused);
  failure.cache_kept = has(format::kFailureCacheKept);
  failure.superseded = has(format::kFailureSuperseded);
  failure.same_work = {run.same_rounds, static_cast<Time>(std::min(run.same_span, kLongest))};
  failure.any_work = {run.any_rounds, static_cast<Time>(std::min(run.any_span, kLongest))};
  last_episode_ = std::max(last_episode_, run.episode);
  if (known == nullptr) known = &context_.ledger.failures.emplace_back();
  *known = std::move(failure);
  if (!known->recovered) restored_.push_back(known);
}

void Episodes::Resume() {
  expected_.reset();
  open_.insert(open_.end(), restored_.begin(), restored_.end());
  for (const Failure* failure : restored_) {
    if (OfCache(*failure)) driver_refusals_[failure->thread] += failure->repeats;
  }
  restored_.clear();
}

Failure*& Episodes::Known(const Failure& like) {
  return failures_[{like.shortage, like.call, context_.ledger.stacks.PathOf(like.stack),
                    like.error}];
}

void Episodes::Refused(Failure failure, const std::function<void(Scene&)>& describe) {
  const Time now = context_.now;
  Failure*& known = Known(failure);
  if (expected_) return Restore(std::move(failure), known, describe);
  if (OfCache(failure)) ++driver_refusals_[failure.thread];
  if (known != nullptr && !known->recovered) {
    ++known->repeats;
    known->last_time = now;
    known->call_worked_later = false;
    known->same_work = known->any_work = {};
    return;
  }
  failure.time = failure.last_time = now;
  const auto leader = std::ranges::find_if(open_, [&](const Failure* open) {
    return open->shortage == failure.shortage && now - open->last_time < kEpisodeGap;
  });
  failure.episode = leader != open_.end() ? (*leader)->episode : ++last_episode_;

  std::shared_ptr<Scene>& scene = scenes_[failure.shortage];
  const bool new_story = known == nullptr && leader == open_.end();
  // PyTorch empties its cache between one refusal and the next.
  // And the next full disk may be another.
  const bool volatile_scene = failure.shortage == Shortage::kGpuMemory ||
                              failure.shortage == Shortage::kApi ||
                              failure.shortage == Shortage::kDisk;
  if (scene == nullptr || new_story || volatile_scene || now - scene->time > kSceneLife)
    Describe(failure.shortage, describe);
  failure.scene = scene;

  if (known == nullptr) {
    known = &context_.ledger.failures.emplace_back();
  } else {
    failure.earlier_runs = known->earlier_runs + 1;
  }
  *known = std::move(failure);
  open_.push_back(known);
}

// Whether the driver refused it to PyTorch's caching allocator.
bool Episodes::OfCache(const Failure& failure) {
  return failure.shortage == Shortage::kGpuMemory && TableOf(failure) != ResourceTable::kTensors &&
         roles_.InCache(failure.stack);
}

// Whether the success is the work that was refused.
bool Episodes::Answers(const Success& success, const Failure& failure) {
  const bool same_thread = success.thread == failure.thread;
  // The allocator ends each request with the tensor or with an error, however it asked in between.
  if (success.tensor && same_thread && OfCache(failure)) return true;
  const bool same_name = !success.name.empty() && success.name == failure.name;
  if (success.call != failure.call) return same_name && failure.shortage == Shortage::kShmName;
  const StackTable& stacks = context_.ledger.stacks;
  if (same_name || !success.stack || stacks.PathOf(*success.stack) == stacks.PathOf(failure.stack))
    return true;
  // A retry is often written as a second call, in another place. A handle of virtual memory is only
  // one piece of a request.
  return same_thread && !failure.call_worked_later && failure.size >= kTellingSize &&
         TableOf(failure) != ResourceTable::kGpuHandles && success.size >= failure.size &&
         success.size - failure.size <= (success.tensor ? kTellingSize : 0);
}

void Episodes::Count(LaterWork& work, const Failure& failure, StackId stack) {
  const Time span = context_.now - failure.last_time;
  if (span >= work.span + kRoundPause && !roles_.InHousekeeping(stack))
    work = {work.rounds + 1, span};
}

void Episodes::CountWork(uint64_t thread, StackId stack) {
  if (context_.ledger.processes[context_.process].teardown) return;
  for (Failure* failure : open_) {
    if (thread == failure->thread) Count(failure->any_work, *failure, stack);
  }
}

// Other threads go on while the job hangs or dies, such as one that logs the machine's load.
void Episodes::Recover(const Success& success) {
  const Process& process = context_.ledger.processes[context_.process];
  if (process.teardown) return;
  const StackId stack = success.stack.value_or(0);
  Worked(success.thread, stack);
  std::erase_if(open_, [&](Failure* failure) {
    failure->recovered = Answers(success, *failure);
    if (failure->call == success.call) {
      failure->call_worked_later = true;
      if (success.thread == failure->thread || success.thread == process.pid)
        Count(failure->same_work, *failure, stack);
    }
    return failure->recovered;
  });
}

void Episodes::ReceivedSegment() {
  std::erase_if(open_, [](Failure* failure) {
    return failure->recovered = failure->shortage == Shortage::kPeer;
  });
}

void Episodes::Supersede(Failure& tensor) {
  const StackTable& table = context_.ledger.stacks;
  const StackParts& ours = table.stacks[tensor.stack];
  const auto superseded = std::erase_if(open_, [&](Failure* failure) {
    const StackParts& theirs = table.stacks[failure->stack];
    const bool same_request =
        failure->shortage == Shortage::kGpuMemory && TableOf(*failure) != ResourceTable::kTensors &&
        context_.now - failure->last_time < kRetryTime && theirs.python == ours.python &&
        theirs.thread_start == ours.thread_start;
    return same_request && (failure->superseded = failure->recovered = true);
  });
  tensor.driver_refused = superseded > 0;
  // It asks again whenever it has emptied its cache, even if that freed nothing.
  const auto asked = driver_refusals_.extract(tensor.thread);
  tensor.cache_kept = tensor.driver_refused && asked && asked.mapped() == 1;
}

Scene* Episodes::CurrentScene(Shortage shortage) const {
  const auto found = scenes_.find(shortage);
  const bool current = found != scenes_.end() && context_.now - found->second->time < kFactsDelay;
  return current ? found->second.get() : nullptr;
}

// The failures themselves are the ledger's, and are loaded first.
void Episodes::Transfer(Archive& a) {
  a(driver_refusals_, last_episode_);
  a.Each(scenes_, [&](Shortage& shortage, std::shared_ptr<Scene>& scene) {
    a(shortage, scene);
    a.Require(scene != nullptr);
  });
}

void Episodes::Adopt(Failure& failure) {
  Known(failure) = &failure;
  if (!failure.recovered)
    open_.insert(std::ranges::upper_bound(open_, failure.time, {}, &Failure::time), &failure);
}

}  // namespace gputrace
