#include "tools/replay/cards.h"

#include <algorithm>

#include "tools/ledger/less.h"

namespace gputrace {
namespace {

// Describing a card takes time in proportion to its tensors. After this many peaks, a new one must
// beat the last by a hundredth.
constexpr uint64_t kExactPeaks = 256;
constexpr uint64_t kPeakStep = 100;
constexpr size_t kAwaitingKept = 16;

}  // namespace

CardId Cards::Find(const std::string& host, std::string_view uuid, uint64_t ordinal) {
  const auto [entry, added] = ids_.try_emplace(
      uuid.empty() ? std::to_string(ordinal) : std::string(uuid), ledger_.cards.size());
  if (added) ledger_.cards.push_back({host, std::string(uuid)});
  return entry->second;
}

void Cards::Join(CardId card, ProcessId process, const CardTenant& tenant) {
  states_[card].tenants[process] = &tenant;
}

void Cards::Leave(CardId card, ProcessId process, uint64_t load) {
  Unload(card, load);
  State& state = states_[card];
  state.tenants.erase(process);
  state.touched = now_;
  // Its memory may stay on the card for a while yet, and would be taken for a stranger's.
  state.awaiting.clear();
}

void Cards::NotePeak(CardId card) {
  State& state = states_[card];
  const uint64_t margin = state.peaks < kExactPeaks ? 0 : state.peak_load / kPeakStep;
  const bool first = state.peaks == 0 && state.ever_had_context;
  if (state.load <= state.peak_load + margin && !first) return;
  state.peak_load = state.load;
  ++state.peaks;
  ledger_.cards[card].peak = Describe(card);
}

void Cards::ForgetPeaks() {
  for (auto& [card, state] : states_) state.peak_load = state.peaks = 0;
}

void Cards::Unload(CardId card, uint64_t bytes) {
  NotePeak(card);
  states_[card].load -= bytes;
}

std::shared_ptr<CardScene> Cards::Describe(CardId card) {
  State& state = states_[card];
  auto scene =
      std::make_shared<CardScene>(CardScene{.card = card, .time = now_, .reading = state.reading});
  for (const auto& [process, tenant] : state.tenants)
    scene->users.push_back(tenant->Describe(card));
  if (state.awaiting.size() == kAwaitingKept) state.awaiting.erase(state.awaiting.begin());
  state.awaiting.push_back(scene);
  return scene;
}

void Cards::List(const format::GpuUser& record, std::optional<ProcessId> process) {
  listed_.push_back({record, process});
}

// The pids are ours only if every process that has a context is among them.
CardReading Cards::Read(CardId card, uint64_t used, const std::vector<Listed>& listed) const {
  CardReading reading = {.time = now_, .rest = used, .pids_are_ours = !listed.empty()};
  for (const auto& [process, tenant] : states_.at(card).tenants) {
    reading.rest = Less(reading.rest, tenant->Traced(card));
    if (!tenant->HasContext(card)) continue;
    ++reading.contexts;
    const auto own = std::ranges::find(listed, std::optional(process), &Listed::process);
    reading.pids_are_ours &= own != listed.end();
    if (own != listed.end()) reading.rest_of[process] = Less(own->user.bytes, tenant->Traced(card));
  }
  if (!reading.pids_are_ours) reading.rest_of.clear();
  for (const Listed& entry : listed) {
    if (reading.pids_are_ours && !entry.process)
      reading.strangers[entry.user.pid] = entry.user.bytes;
  }
  return reading;
}

void Cards::Observe(const std::string& host, const format::GpuCard& record) {
  const std::vector<Listed> listed = std::exchange(listed_, {});
  if (record.uuid.bytes.empty()) return;
  const CardId id = Find(host, record.uuid.bytes, 0);
  Card& card = ledger_.cards[id];
  State& state = states_[id];
  if (card.capacity == 0) card.capacity = record.capacity;
  card.name = record.name.text;
  card.compute_mode = record.compute_mode;
  card.ecc = record.ecc;
  card.ecc_errors = record.ecc_errors;
  const uint64_t used = Less(card.capacity, record.free_bytes);
  // A context takes a while to make, and is recorded afterwards. Its maker waits for the snapshot
  // that comes first, so nothing later than that one counts.
  if (!state.ever_had_context && !state.before_is_final) card.used_before = used;
  state.before_is_final |= record.at_failure != 0;

  const bool quiet =
      state.touched < 0 || static_cast<uint64_t>(now_ - state.touched) > record.duration;
  if (!quiet && record.at_failure == 0) return;
  state.reading = Read(id, used, listed);
  card.last_reading = now_;
  for (const auto& scene : std::exchange(state.awaiting, {})) {
    const auto contexts =
        static_cast<uint64_t>(std::ranges::count(scene->users, true, &CardUser::has_context));
    if (contexts == state.reading->contexts) scene->reading = state.reading;
  }
}

// Who is on a card, and with how much, is told by the processes.
void Cards::Transfer(Archive& a) {
  const auto transfer_card = [&](std::string& name) {
    a(name);
    const auto [entry, added] = ids_.try_emplace(name, ledger_.cards.size());
    if (added) ledger_.cards.emplace_back();
    a.Declare(Archive::kCards, entry->second);
    Card& card = ledger_.cards[entry->second];
    State& state = states_[entry->second];
    const auto others = std::pair(state.peak_load, card.peak);
    a(card.host, card.uuid, card.name, card.capacity, card.compute_mode, card.ecc, card.ecc_errors,
      card.used_before, card.last_reading, card.peak, state.reading, state.awaiting, state.touched,
      Greatest(state.ever_had_context), state.before_is_final, state.peak_load,
      Summed(state.peaks));
    std::erase(state.awaiting, nullptr);
    // Another container's checkpoint may have a higher peak.
    if (others.first > state.peak_load) std::tie(state.peak_load, card.peak) = others;
  };
  a.Keys(ids_, transfer_card, [](const auto& entry) { return entry.second; });
  a.Each(listed_, [&](Listed& listed) { a(listed.user, ProcessRef(listed.process)); });
}

}  // namespace gputrace
