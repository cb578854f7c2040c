// Each level is what the process's account holds, plus the rest that counts against the limit. That
// rest changes far less than the whole, so it may come from another moment.
#include "tools/diagnose/headroom.h"

#include <algorithm>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/gpu/card_table.h"
#include "tools/ledger/less.h"
#include "tools/ledger/live_holdings.h"

namespace gputrace {
namespace {

// glibc maps these unseen: a library's code, constants, relocations and data; a stack and its
// guard.
constexpr uint64_t kMappingsOfLibrary = 4;
constexpr uint64_t kMappingsOfStack = 2;

class Survey {
 public:
  Survey(const Blame& blame, ProcessId id, const Account& account, Amount held, const Tally* tally)
      : blame_(blame),
        id_(id),
        process_(blame.process(id)),
        account_(account),
        held_(held),
        tally_(tally) {}

  std::vector<Ceiling> Of(ResourceId resource) {
    const format::Limits& limits = process_.limits;
    if (resource == resources::kFd) {
      AddOwn("the fd limit", false, held_.count + process_.untraced_fds, limits.fds);
    } else if (resource == resources::kShm) {
      AddShm();
    } else if (resource == resources::kMapping) {
      // The kernel joins like neighbours of private memory.
      if (tally_ == nullptr || tally_->what != kPrivateMemory)
        AddMappings(held_.count + kMappingsOfStack * Peak(resources::kThread));
      AddAddressSpace();
    } else if (resource == resources::kTensor || resource == resources::kGpuMemory) {
      AddCard(resource == resources::kTensor);
    } else if (resource == resources::kThread) {
      AddTasks();
      AddStacks();
    } else if (resource == resources::kJoinableThread) {
      AddStacks();
    } else if (resource == resources::kLockedMemory) {
      AddOwn("`ulimit -l`", true, held_.bytes, Less(limits.locked, 1));
    }
    return std::move(ceilings_);
  }

 private:
  void Add(std::string name, const std::string& sharers, bool in_bytes, uint64_t level,
           uint64_t limit) {
    if (limit == 0) return;
    std::string scope = name + " of " + sharers;
    ceilings_.push_back(
        {std::move(name), std::move(scope), in_bytes, std::min(level, limit), limit});
  }

  void AddOwn(std::string name, bool in_bytes, uint64_t level, uint64_t limit) {
    Add(std::move(name), std::to_string(id_), in_bytes, level, limit);
  }

  uint64_t Peak(ResourceId resource) const {
    const Account* account = FindAccount(process_, resource);
    return account != nullptr ? account->peak.count : 0;
  }

  void AddShm() {
    // The limits of System V are read only when one is met.
    if (tally_ != nullptr && !tally_->example.starts_with('/')) return;
    for (const ShmStore& store : blame_.ledger().stores) {
      if (store.host != process_.host || store.device != process_.shm_device || !store.fullest)
        continue;
      const format::ShmSpace& space = *store.fullest;
      const std::string sharers = fmt::format("{}:{}", store.host, store.device);
      const uint64_t bytes = std::max(space.bytes - space.free_bytes, store.job_peak.bytes);
      const uint64_t inodes = std::max(space.inodes - space.free_inodes, store.job_peak.count);
      Add("/dev/shm's size", sharers, true, Less(bytes, account_.peak.bytes) + held_.bytes,
          space.bytes);
      Add("/dev/shm's inode limit", sharers, false, Less(inodes, account_.peak.count) + held_.count,
          space.inodes);
    }
  }

  void AddMappings(uint64_t mappings) {
    AddOwn("vm.max_map_count", false, mappings + kMappingsOfLibrary * process_.libraries.size(),
           process_.limits.max_mappings);
  }

  void AddAddressSpace() {
    const uint64_t sampled = process_.peak_memory ? process_.peak_memory->address_space : 0;
    AddOwn("`ulimit -v`", true, Less(sampled, account_.peak.bytes) + held_.bytes,
           process_.limits.address_space);
  }

  // As a number of threads, so that it compares with the other limits on them.
  void AddStacks() {
    const uint64_t others =
        Peak(resources::kMapping) + kMappingsOfLibrary * process_.libraries.size();
    AddOwn("vm.max_map_count's thread limit", false, held_.count,
           Less(process_.limits.max_mappings, others) / kMappingsOfStack);
    AddAddressSpace();
  }

  void AddTasks() {
    const uint64_t own = held_.count + 1;
    uint64_t job = own;
    for (const ProcessId id : blame_.index().ProcessesOn(process_.host)) {
      const Process& other = blame_.process(id);
      const Time end = process_.work_end();
      const bool together =
          other.start <= end && (!other.ending.over() || other.ending.time >= end - kSecond);
      if (id == id_ || !together) continue;
      const Account* threads = FindAccount(other, resources::kThread);
      job += 1 + (threads != nullptr ? threads->peak.count : 0);
    }
    Add("`ulimit -u`", process_.host, false, job, Less(process_.limits.tasks, 1));
    if (!process_.tasks) return;
    const format::Tasks& counts = process_.tasks->counts;
    Add("the cgroup's pids.max", process_.host + process_.tasks->group, false,
        Less(counts.group_tasks, counts.threads) + own, Less(counts.group_limit, 1));
    const uint64_t system = Less(counts.system_tasks, counts.threads) + own;
    Add("kernel.threads-max", process_.host, false, system, counts.max_threads);
    Add("kernel.pid_max", process_.host, false, system, counts.max_pids);
  }

  bool IsOn(const CardUser& user, bool tensors) const {
    if (tally_ == nullptr) return user.traced != 0;
    const StackTable& stacks = blame_.ledger().stacks;
    return std::ranges::any_of(tensors ? user.tensors : user.blocks, [&](const Holding& holding) {
      return stacks.PathOf(holding.stack) == stacks.PathOf(tally_->stack);
    });
  }

  // An account does not tell cards apart, so what lies on several has no one limit.
  void AddCard(bool tensors) {
    std::vector<std::pair<const CardScene*, const CardUser*>> used;
    for (const CardUse& use : process_.cards) {
      const auto& scene = blame_.ledger().cards[use.card].peak;
      if (scene == nullptr) continue;
      const auto user = std::ranges::find(scene->users, id_, &CardUser::process);
      if (user != scene->users.end() && (process_.cards.size() == 1 || IsOn(*user, tensors)))
        used.emplace_back(scene.get(), &*user);
    }
    if (used.size() != 1) return;
    const auto [scene, user] = used[0];
    const CardTable table = TableOf(blame_, *scene, id_);
    // New tensors go into PyTorch's idle cache first. Other libraries cannot use that.
    const uint64_t rest = Less(table.capacity - BytesIn(table, kFree),
                               tensors ? user->live + user->idle : user->traced);
    uint64_t elsewhere = 0;
    if (process_.cards.size() > 1)
      elsewhere = Less(account_.peak.bytes, tensors ? user->live : user->traced);
    Add("the card's memory", std::to_string(scene->card), true, rest + Less(held_.bytes, elsewhere),
        blame_.ledger().cards[scene->card].capacity);
  }

  const Blame& blame_;
  ProcessId id_;
  const Process& process_;
  const Account& account_;
  Amount held_;
  const Tally* tally_;
  std::vector<Ceiling> ceilings_;
};

}  // namespace

std::vector<Ceiling> CeilingsOf(const Blame& blame, ProcessId id, ResourceId resource) {
  const Account* account = FindAccount(blame.process(id), resource);
  if (account == nullptr) return {};
  return Survey(blame, id, *account, account->live, nullptr).Of(resource);
}

std::vector<Ceiling> CeilingsOf(const Blame& blame, ProcessId id, ResourceId resource, Amount held,
                                const Tally& tally) {
  const Account* account = FindAccount(blame.process(id), resource);
  if (account == nullptr) return {};
  return Survey(blame, id, *account, held, &tally).Of(resource);
}

}  // namespace gputrace
