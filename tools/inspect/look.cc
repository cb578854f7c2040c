#include "tools/inspect/look.h"

#include <algorithm>

#include "tools/inspect/look_state.h"
#include "tools/inspect/sites.h"

namespace gputrace::inspect {
namespace {

constexpr int kQuestionsInLimit = 4;  // A question may take this part of the walk's time.
constexpr auto kLeastTimeForQuestion = std::chrono::milliseconds(250);

}  // namespace

void Look::State::BeginQuestion() {
  deadline.Set(Deadline::Clock::now() +
               std::max(limits.time / kQuestionsInLimit, kLeastTimeForQuestion));
  reader->Forget();
}

Keeper Look::State::WithSite(const Search::Found& found) {
  Keeper keeper = found.keeper;
  FindSite(*reader, *sources, found.candidate, keeper);
  return keeper;
}

Look::Look(std::unique_ptr<State> state) : state_(std::move(state)) {}
Look::Look(Look&&) noexcept = default;
Look& Look::operator=(Look&&) noexcept = default;
Look::~Look() = default;

bool Look::complete() const { return state_->heap.gaps.empty(); }
const std::vector<std::string>& Look::gaps() const { return state_->heap.gaps; }
bool Look::understands_tensors() const { return state_->reader->torch().understood(); }
uint64_t Look::objects() const { return state_->heap.nodes.size() - 1; }
uint32_t Look::python_version() const { return state_->python->version(); }

std::optional<Cell> Look::CellOf(std::string_view file) const {
  state_->BeginQuestion();
  return state_->sources->CellOf(file);
}

absl::StatusOr<Look> LookInside(pid_t pid, const LookLimits& limits, std::span<const Claim> known) {
  absl::StatusOr<Target> target = OpenProcess(pid);
  if (!target.ok()) return target.status();
  return LookInside(std::move(*target), limits, known);
}

absl::StatusOr<Look> LookInside(Target target, const LookLimits& limits,
                                std::span<const Claim> known) {
  auto state = std::make_unique<Look::State>(std::move(target), limits);
  state->deadline.Set(Deadline::Clock::now() + limits.time);
  absl::StatusOr<Interpreter> python = Interpreter::Find(state->memory, state->target.symbols);
  if (!python.ok()) return python.status();
  ObjectReader& reader = state->reader.emplace(state->python.emplace(*python), state->deadline);
  const Roots& roots = state->roots.emplace(*state->python);
  state->sources.emplace(reader, roots, state->target.source);

  state->heap = Walk(reader, roots, limits);
  state->leads = FollowOpaquePointers(reader, state->heap, known);
  if (state->deadline.has_passed() && state->heap.gaps.empty()) {
    state->heap.gaps.emplace_back(
        "The look is partial: it had no time left for extensions' objects.");
  }
  state->rested = state->target.has_rested();
  state->time_left = state->deadline.end() - Deadline::Clock::now();
  // What was read of a process that has ended, or is tearing its modules down, proves nothing.
  state->memory.Forget();
  if (!Interpreter::Find(state->memory, state->target.symbols).ok()) {
    return absl::NotFoundError("its interpreter shut down during the look");
  }
  return Look(std::move(state));
}

}  // namespace gputrace::inspect
