#include "interpose/stack/unwinder.h"

#include <utility>

#include "interpose/arch/registers.h"
#include "interpose/loader/modules.h"
#include "interpose/stack/eh_frame.h"
#include "interpose/stack/rule_cache.h"
#include "interpose/stack/stack_memory.h"
#include "interpose/system/kernel.h"

namespace gputrace::interpose {
namespace {

using Cfa = FrameRule::Cfa;
using Fp = FrameRule::Fp;

constinit RuleCache rules;

[[gnu::noinline]] FrameRule LearnRule(uintptr_t address, uint64_t epoch) {
  const Module* module = FindModule(address);
  // Not cached: a library may be loaded here later, which does not change the epoch.
  if (module == nullptr) return {};
  FrameRule rule;
  if (module->eh_frame_header != 0) {
    const UnwindTables tables = {
        .image = {reinterpret_cast<const uint8_t*>(module->start), module->end - module->start},
        .header_offset = module->eh_frame_header - module->start,
        .readable = Readable};
    rule = FindFrameRule(tables, address);
  }
  rules.Insert(address, epoch, rule);
  return rule;
}

bool StepToInterrupted(StackMemory& stack, Registers& registers) {
  const uintptr_t context = registers.sp;
  if (!stack.Read(context + kSignalPcOffset, registers.pc) ||
      !stack.Read(context + kSignalSpOffset, registers.sp) ||
      !stack.Read(context + kSignalFpOffset, registers.fp)) {
    return false;
  }
  stack.SwitchTo(registers.sp);
  return true;
}

// The frame pointer is often just data, so its slot is on the trail only once a rule needs it.
class Witness {
 public:
  Witness(UnwindTrail* trail, uintptr_t frame) : trail_(trail), fp_slot_(frame) {}

  void Used(uintptr_t slot) {
    if (trail_ != nullptr) trail_->Add(slot);
  }
  void UsedFp() { Used(std::exchange(fp_slot_, 0)); }
  void LoadedFp(uintptr_t slot) { fp_slot_ = slot; }
  bool Lose() {
    if (trail_ != nullptr) trail_->Lose();
    return false;
  }

 private:
  UnwindTrail* trail_;
  uintptr_t fp_slot_;
};

bool StepToCaller(FrameRule rule, StackMemory& stack, Registers& registers, Witness& witness) {
  if (rule.cfa == Cfa::kStop) return false;
  if (rule.cfa != Cfa::kSp || rule.fp == Fp::kSavedAtFp) witness.UsedFp();
  uintptr_t cfa = (rule.cfa == Cfa::kSp ? registers.sp : registers.fp) + rule.cfa_offset;
  if (rule.cfa == Cfa::kSavedAtFp) {
    witness.Used(cfa);
    if (!stack.Read(cfa, cfa)) return witness.Lose();
  }
  // A caller's frame lies above its callee's; anything else is corruption, and could loop.
  if (cfa <= registers.sp) return witness.Lose();
  registers.sp = cfa;

  if (rule.fp == Fp::kLost) {
    registers.fp = 0;
    witness.LoadedFp(0);
  } else if (rule.fp != Fp::kUnchanged) {
    const uintptr_t slot = (rule.fp == Fp::kSavedAtCfa ? cfa : registers.fp) + rule.fp_offset;
    witness.LoadedFp(slot);
    if (!stack.Read(slot, registers.fp)) return witness.Lose();
  }
  witness.Used(cfa + kReturnAddressOffset);
  return stack.Read(cfa + kReturnAddressOffset, registers.pc) || witness.Lose();
}

}  // namespace

void ExpectFrames(std::span<const uintptr_t> addresses) {
  for (const uintptr_t address : addresses) rules.Prefetch(address);
}

[[gnu::noinline]] size_t Unwind(std::span<uintptr_t> addresses, UnwindTrail* trail) {
  Registers registers = CallerRegisters(__builtin_frame_address(0));
  StackMemory stack(reinterpret_cast<uintptr_t>(__builtin_frame_address(0)));
  Witness witness(trail, reinterpret_cast<uintptr_t>(__builtin_frame_address(0)));
  const uint64_t epoch = UnloadEpoch();
  bool interrupted = false;
  size_t count = 0;
  while (count < addresses.size() && registers.pc >= kPageSize) {
    // A call that never returns can be its function's last instruction.
    const uintptr_t address = interrupted ? registers.pc : registers.pc - 1;
    addresses[count++] = address;
    FrameRule rule;
    if (!rules.Find(address, epoch, rule)) [[unlikely]] {
      rule = LearnRule(address, epoch);
    }
    interrupted = rule.cfa == Cfa::kSignalFrame;
    if (interrupted) witness.Lose();
    const bool stepped = interrupted ? StepToInterrupted(stack, registers)
                                     : StepToCaller(rule, stack, registers, witness);
    if (!stepped) break;
  }
  return count;
}

}  // namespace gputrace::interpose
