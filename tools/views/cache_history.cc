#include "tools/views/cache_history.h"

#include <algorithm>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/gpu/roles.h"
#include "tools/ledger/less.h"

namespace gputrace {
namespace {

// The viewer draws about so many in a few seconds.
constexpr size_t kCacheEventsKept = 200'000;

// As the tensor's own release, or the moment, tells.
Births BirthsOf(const CacheEvent& event, uint64_t last_step, uint64_t current) {
  // The variables of a loop keep a tensor into the next step.
  const bool outlived = event.born != 0 && last_step > event.born + 1;
  if (event.born == 0 || outlived) return {event.born, event.born, 1};
  return {current, current, 1};
}

// One segment with all the tensors side by side, and the idle cache after them. In a process that
// has no tensors, the driver's blocks stand for them.
void MakeUp(const Blame& blame, const CardUser& user, CacheHistory& history) {
  constexpr uint64_t kBase = uint64_t{1} << 40;
  Roles roles(blame, user.process, user.progress);
  uint64_t address = kBase;
  for (const Holding& holding : user.tensors.empty() ? user.blocks : user.tensors) {
    for (const auto& [size, count] : holding.sizes) {
      const TensorRole role = roles.Likely(holding.stack, size, holding.births);
      for (uint64_t i = 0; i < count && history.tensors.size() < kCacheEventsKept; ++i) {
        history.tensors.push_back({{.time = history.time,
                                    .tensor = true,
                                    .acquired = true,
                                    .address = std::exchange(address, address + size),
                                    .size = size,
                                    .stack = holding.stack},
                                   role});
      }
    }
  }
  history.segments = {{{.time = history.time,
                        .acquired = true,
                        .address = kBase,
                        .size = address - kBase + user.idle}}};
  history.events = history.segments;
  history.events.insert(history.events.end(), history.tensors.begin(), history.tensors.end());
}

}  // namespace

absl::StatusOr<CardMoment> ChooseCache(const Blame& blame, std::optional<int> rank, bool at_peak) {
  std::optional<CardMoment> best;
  const auto order = [](const CardMoment& at) {
    return std::tuple(at.failure == nullptr, at.failure != nullptr ? at.failure->time : 0,
                      ~at.user->traced);
  };
  const auto consider = [&](const CardMoment& moment) {
    if (moment.user == nullptr || moment.user->traced == 0) return;
    if (rank && blame.process(moment.process).rank != rank) return;
    if (!best || order(moment) < order(*best)) best = moment;
  };
  for (CardId card = 0; card < blame.ledger().cards.size(); ++card) {
    if (const auto moment = MomentOf(blame, card); moment && !at_peak) consider(*moment);
    if (const auto& peak = blame.ledger().cards[card].peak) {
      for (const CardUser& user : peak->users) consider({peak.get(), nullptr, user.process, &user});
    }
  }
  if (best) return *best;
  return absl::NotFoundError(
      fmt::format("{} had memory on a GPU, so there is no snapshot to make.",
                  rank ? fmt::format("no process of rank {}", *rank) : "no process"));
}

// A peak ends with a release, and so is the state just before one.
void CacheRecorder::Take(const CacheEvent& event) {
  if (event.process != process_ || event.card != card_) return;
  over_ |= event.acquired ? event.time > until_ : event.time >= until_;
  if (over_) return;
  auto& live = event.tensor ? tensors_ : segments_;
  event.acquired ? void(live[event.address] = event) : void(live.erase(event.address));
  events_.push_back(event);
  if (events_.size() <= kCacheEventsKept) return;
  events_.pop_front();
  cut_ = true;
}

CacheHistory CacheRecorder::Finish(const Blame& blame, const CardMoment& moment) const {
  const CardUser& user = *moment.user;
  const CardTable table = TableOf(blame, *moment.scene, user.process);
  CacheHistory history = {.device = table.device,
                          .failure = moment.failure,
                          .free_bytes = BytesIn(table, kFree),
                          .time = until_};
  history.made_up = blame.ledger().folded.until >= until_ || user.live + user.idle == 0;
  if (history.made_up) {
    MakeUp(blame, user, history);
    return history;
  }

  history.cut = cut_;
  const uint64_t step = user.progress.step;
  Roles roles(blame, user.process, user.progress);
  std::vector<CacheEvent> oldest_first;
  for (const auto& [address, event] : tensors_) oldest_first.push_back(event);
  std::ranges::stable_sort(oldest_first, {}, &CacheEvent::time);
  std::map<uint64_t, TensorRole> role_at;  // Of the latest tensor at each address.
  for (const CacheEvent& event : oldest_first) {
    // Steps are counted anew when the first model runs.
    const uint64_t born = event.has_model == user.progress.has_model ? event.born : 0;
    const Holding one = {
        .stack = event.stack, .sizes = {{event.size, 1}}, .births = {born, born, 1}};
    role_at[event.address] = *roles.Take(one)[0].role;
  }
  for (const auto& [address, event] : segments_) history.segments.push_back({event});
  for (const auto& [address, event] : tensors_)
    history.tensors.push_back({event, role_at[address]});

  history.events.resize(events_.size());
  for (size_t i = events_.size(); i-- > 0;) {
    const CacheEvent& event = events_[i];
    if (event.tensor && !event.acquired)
      role_at[event.address] =
          roles.Likely(event.stack, event.size, BirthsOf(event, event.step, step));
    history.events[i] = {event, event.tensor ? role_at[event.address] : TensorRole::kOther};
  }
  return history;
}

}  // namespace gputrace
