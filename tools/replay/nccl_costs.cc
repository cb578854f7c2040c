#include "tools/replay/nccl_costs.h"

#include "tools/symbolize/ownership.h"
#include "trace_format/gpu.h"

namespace gputrace {
namespace {

uint64_t NcclCost::* FieldOf(ResourceTable table) {
  return table == ResourceTable::kFds ? &NcclCost::sockets : &NcclCost::gpu_bytes;
}

bool MayCost(const CallInfo& call) {
  return call.row->table == ResourceTable::kGpuBlocks ||
         call.row->table == ResourceTable::kGpuHandles || call.row->table == ResourceTable::kFds;
}

}  // namespace

bool NcclCosts::ByNccl(StackId stack) {
  const auto [entry, added] = by_nccl_.try_emplace(stack);
  for (uint32_t id = added ? stacks_.stacks[stack].native : 0; id != 0 && !entry->second;
       id = stacks_.native_frames[id].caller) {
    entry->second =
        BaseName(stacks_.libraries[stacks_.native_frames[id].code].path).starts_with("libnccl");
  }
  return entry->second;
}

void NcclCosts::Observe(Definitions& definitions, const format::Acquire& record) {
  const CallInfo& call = definitions.Call(record.call);
  if (!MayCost(call)) return;
  const bool fd = call.row->table == ResourceTable::kFds;
  const auto traits = format::GpuTraits::Of(record.traits);
  const bool costs =
      fd ? record.traits == static_cast<uint64_t>(format::FdType::kSocket)
         : traits.kind == format::GpuKind::kPlain || traits.kind == format::GpuKind::kPooled;
  if (!costs || !ByNccl(definitions.Stack(record.stack))) return;
  NcclMember* member = logger_.Current(fd ? 0 : traits.device);
  // What ncclMemAlloc gets is the program's: no other call of NCCL's acquires bytes.
  const bool for_program = std::ranges::any_of(logger_.entries(), [&](const auto& entry) {
    return definitions.Call(entry.call).row->least_growth.bytes != 0;
  });
  if (member == nullptr || for_program) return;
  const Charge charge = {member->number, fd ? 1 : record.size};
  if (!charges_.try_emplace({call.row->table, record.key.value}, charge).second) return;
  const auto field = FieldOf(call.row->table);
  member->cost.*field = std::max(member->cost.*field, member->held.*field += charge.amount);
}

void NcclCosts::Observe(Definitions& definitions, const format::Release& record) {
  const CallInfo& call = definitions.Call(record.call);
  if (charges_.empty() || !MayCost(call)) return;
  const auto charge = charges_.extract({call.row->table, record.key.value});
  NcclMember* member = charge ? logger_.Numbered(charge.mapped().number) : nullptr;
  if (member != nullptr) member->held.*FieldOf(call.row->table) -= charge.mapped().amount;
}

// A segment counts for the rank that sizes it, and not for the peers that map it.
void NcclCosts::Observe(Definitions& definitions, const format::Shm& record) {
  if (record.action == format::ShmAction::kCreated) last_segment_ = {};
  if (record.action != format::ShmAction::kSized || !ByNccl(definitions.Stack(record.stack)))
    return;
  const uint64_t before = last_segment_.number == record.inode ? last_segment_.amount : 0;
  last_segment_ = {record.inode, std::max(before, record.size)};
  if (NcclMember* member = logger_.Current(0))
    member->cost.shm_bytes += last_segment_.amount - before;
}

void NcclCosts::Transfer(Archive& a) {
  a(last_segment_.number, last_segment_.amount);
  a.Each(charges_, [&](auto& key, Charge& charge) { a(key, charge.number, charge.amount); });
}

}  // namespace gputrace
