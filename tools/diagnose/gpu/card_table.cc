#include "tools/diagnose/gpu/card_table.h"

#include <algorithm>
#include <map>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/gpu/roles.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// A context with its modules, streams and launch memory rarely takes more. What goes beyond twice
// this, and beyond all that was traced, is clearly not ours.
constexpr uint64_t kContextAllowance = uint64_t{1} << 30;
constexpr size_t kLinesListed = 10;

uint64_t Take(uint64_t& from, uint64_t wanted) {
  const uint64_t taken = std::min(from, wanted);
  from -= taken;
  return taken;
}

std::string UuidText(const std::string& raw) {
  std::string text = raw.empty() ? "" : "GPU";
  for (size_t i = 0; i < raw.size(); ++i) {
    text += fmt::format("{}{:02x}", i == 0 || i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "",
                        static_cast<uint8_t>(raw[i]));
  }
  return text;
}

std::string TopLine(const std::vector<Holder>& holders) {
  if (holders.empty() || !holders[0].site.users()) return "";
  return fmt::format("{} from {}", Bytes(holders[0].amount.bytes), Where(holders[0].site));
}

void AddOwnRows(const Blame& blame, const CardUser& user, CardTable& table) {
  const std::vector<Holding> tensors = TensorsByRole(blame, user);
  std::vector<Holder> live = blame.Holders(resources::kTensor, tensors, Order::kByBytes);
  uint64_t live_bytes = user.live;
  std::map<std::string, std::vector<Holding>> by_owner;
  for (const Holding& block : user.blocks)
    by_owner[blame.OriginOf(block.stack).owner].push_back(block);
  for (const auto& [owner, blocks] : by_owner) {
    std::vector<Holder> holders = blame.Holders(resources::kGpuMemory, blocks, Order::kByBytes);
    const uint64_t bytes = TotalOf(holders).bytes;
    // With no cache of its own, what PyTorch allocates is its tensors.
    if (owner == kPyTorch && user.tensors.empty() && user.idle == 0) {
      live_bytes += bytes;
      live = std::move(holders);
      continue;
    }
    table.rows.push_back({owner.empty() ? "unknown" : owner, CardRow::Part::kAllocated, bytes,
                          false, TopLine(holders)});
    table.holders.insert(table.holders.end(), holders.begin(), holders.end());
  }
  table.rows.push_back(
      {std::string(kPyTorch), CardRow::Part::kLive, live_bytes, false, TopLine(live)});
  table.rows.push_back({std::string(kPyTorch), CardRow::Part::kIdle, user.idle, false,
                        "largest free block " + Bytes(user.largest_free)});
  table.rows.push_back({std::string(kDriverPool), CardRow::Part::kIdle, user.pool_idle});
  table.holders.insert(table.holders.end(), live.begin(), live.end());
  std::ranges::stable_sort(table.holders, std::greater(),
                           [](const Holder& holder) { return holder.amount.bytes; });
  table.tensors = SplitOf(blame, tensors, live_bytes);
  table.headroom = user.idle;
  table.largest_free_block = user.largest_free;
  table.releasable = user.releasable;
  table.managed = user.managed;
}

// In a container NVML's pids are the host's, or missing, or only the container's own. So beyond the
// strangers that it lists, a neighbour gets what predates our contexts or clearly exceeds ours.
CardRow Neighbours(const Blame& blame, const CardScene& scene, ProcessId process, uint64_t& rest) {
  const Card& card = blame.ledger().cards[scene.card];
  // After an attach, what was there first or is not traced may well be the job's own.
  const bool attached = blame.process(process).began_mid_life;
  uint64_t traced = 0;
  uint64_t contexts = 0;
  for (const CardUser& user : scene.users) {
    traced += user.traced;
    contexts += user.has_context ? 1 : 0;
  }
  CardRow row = {std::string(kOtherProcesses)};
  uint64_t ours = contexts * kContextAllowance;
  uint64_t before = contexts == 0 ? rest : card.used_before.value_or(0);
  bool excess = rest > 2 * ours && rest - ours > traced;
  if (scene.reading && scene.reading->pids_are_ours && scene.reading->contexts == contexts) {
    const auto& strangers = scene.reading->strangers;
    for (const auto& [pid, bytes] : strangers) row.bytes += Take(rest, bytes);
    const auto top =
        std::ranges::max_element(strangers, {}, [](const auto& entry) { return entry.second; });
    if (top != strangers.end())
      row.note = fmt::format("{} in pid {}", Bytes(top->second), top->first);
    const auto own = scene.reading->rest_of.find(process);
    ours = own != scene.reading->rest_of.end() ? own->second : 0;
    const uint64_t unlisted = rest - std::min(rest, ours);
    before = std::min(before - std::min(before, row.bytes), unlisted);
    excess = unlisted > kContextAllowance;
  }
  if (attached) return row;
  const uint64_t beyond_ours = rest - std::min(rest, ours);
  // Some of what was there has gone, so its amount then says nothing of now.
  if (before > rest) before = beyond_ours;
  const bool by_excess = excess && beyond_ours > before;
  const uint64_t inferred = Take(rest, by_excess ? beyond_ours : before);
  if (inferred > row.bytes) {
    row.note =
        by_excess ? "inferred: far more than our contexts take" : "in use before our first context";
  }
  row.inferred = inferred != 0;
  row.bytes += inferred;
  return row;
}

}  // namespace

const CardUse* UseOf(const Process& process, CardId card) {
  const auto use = std::ranges::find(process.cards, card, &CardUse::card);
  return use != process.cards.end() ? &*use : nullptr;
}

CardTable TableOf(const Blame& blame, const CardScene& scene, ProcessId process) {
  const Card& card = blame.ledger().cards[scene.card];
  const CardUse* use = UseOf(blame.process(process), scene.card);
  CardTable table = {.uuid = UuidText(card.uuid),
                     .name = card.name,
                     .host = card.host,
                     .device = use != nullptr ? use->ordinal : 0,
                     .process = process,
                     .time = scene.time};
  uint64_t traced = 0;
  uint64_t contexts = 0;
  for (const CardUser& user : scene.users) {
    traced += user.traced;
    contexts += user.has_context ? 1 : 0;
    if (user.process == process) AddOwnRows(blame, user, table);
  }
  table.capacity = std::max(card.capacity, traced);
  uint64_t left = table.capacity - traced;
  const bool read = scene.reading && scene.reading->contexts == contexts;
  table.measured = scene.free_bytes || read;
  uint64_t rest = scene.free_bytes ? left - std::min(left, *scene.free_bytes)
                  : read           ? std::min(left, scene.reading->rest)
                                   : 0;
  left -= rest;

  CardRow ranks = {std::string(kOtherRanks)};
  uint64_t others = 0;
  for (const CardUser& user : scene.users) {
    if (user.process == process || (!user.has_context && user.traced == 0)) continue;
    ++others;
    ranks.bytes += user.traced;
    if (read && scene.reading->rest_of.contains(user.process))
      ranks.bytes += Take(rest, scene.reading->rest_of.at(user.process));
  }
  ranks.note = Count(others, "other process") + " of this job";
  table.rows.push_back(ranks);
  table.rows.push_back(Neighbours(blame, scene, process, rest));
  const bool only_own = contexts <= 1 || (read && scene.reading->pids_are_ours);
  table.rows.push_back({std::string(kNotTraced),
                        {},
                        rest,
                        false,
                        blame.process(process).began_mid_life ? "with all from before the attach"
                        : contexts == 0                       ? ""
                        : only_own ? "context, modules and streams"
                                   : Count(contexts, "context") + " of this job, with modules"});
  table.headroom += left;
  std::erase_if(table.rows, [](const CardRow& row) { return row.bytes == 0; });
  std::ranges::stable_sort(table.rows, std::greater(), &CardRow::bytes);
  table.rows.push_back({std::string(kFree),
                        {},
                        left,
                        !table.measured,
                        table.measured ? "" : "or not traced: nothing measured the card"});
  return table;
}

std::optional<CardMoment> MomentOf(const Blame& blame, CardId card) {
  CardMoment moment = {blame.ledger().cards[card].peak.get()};
  for (const Failure* failure : blame.Leads(Shortage::kGpuMemory)) {
    const bool here = failure->scene->card != nullptr && failure->scene->card->card == card;
    if (here && !blame.Survived(*failure) &&
        (moment.failure == nullptr || failure->time < moment.failure->time)) {
      moment = {failure->scene->card.get(), failure, failure->process};
    }
  }
  if (moment.scene == nullptr) return std::nullopt;
  const std::vector<CardUser>& users = moment.scene->users;
  if (moment.failure == nullptr) {
    if (users.empty()) return std::nullopt;
    moment.process = std::ranges::max_element(users, {}, &CardUser::traced)->process;
  }
  const auto user = std::ranges::find(users, moment.process, &CardUser::process);
  if (user != users.end()) moment.user = &*user;
  return moment;
}

std::vector<CardTable> CardTables(const Blame& blame) {
  std::vector<CardTable> tables;
  for (CardId card = 0; card < blame.ledger().cards.size(); ++card) {
    const auto moment = MomentOf(blame, card);
    if (!moment) continue;
    tables.push_back(TableOf(blame, *moment->scene, moment->process));
    tables.back().at_failure = moment->failure != nullptr;
    if (tables.back().holders.size() > kLinesListed) tables.back().holders.resize(kLinesListed);
  }
  std::ranges::stable_sort(tables, {}, [](const CardTable& table) {
    return std::tuple(!table.at_failure, table.host, table.device);
  });
  return tables;
}

uint64_t BytesIn(const CardTable& table, std::string_view owner, CardRow::Part part) {
  const auto row = std::ranges::find_if(
      table.rows, [&](const CardRow& at) { return at.owner == owner && at.part == part; });
  return row != table.rows.end() ? row->bytes : 0;
}

std::string OwnerName(std::string_view owner) {
  static const std::map<std::string_view, std::string> kNames = {
      {kPyTorch, "PyTorch"},
      {"nccl", "NCCL"},
      {"cudnn", "cuDNN"},
      {"cublas", "cuBLAS"},
      {"cupy", "CuPy"},
      {"xla", "XLA"},
      {"dali", "DALI"},
      {"rmm", "RMM"},
      {kUserOwner, "your own code"},
      {kDriverPool, "driver's pools"},
      {kOtherRanks, "other ranks"},
      {kOtherProcesses, "other processes"},
      {kNotTraced, "not traced"},
      {"", "the job"}};
  return kNames.contains(owner) ? kNames.at(owner) : std::string(owner);
}

}  // namespace gputrace
