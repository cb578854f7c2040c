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

bool IsSignalReturn(uintptr_t address) {
  return !kSignalReturn.empty() && Readable(address, kSignalReturn.size()) &&
         std::string_view(reinterpret_cast<const char*>(address), kSignalReturn.size()) ==
             kSignalReturn;
}

[[gnu::noinline]] FrameRule LearnRule(uintptr_t address, uint32_t epoch) {
  if (IsSignalReturn(address + 1)) return {.cfa = Cfa::kSignalFrame};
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
      !stack.Read(context + kSignalFpOffset, registers.fp) ||
      (kHasLinkRegister && !stack.Read(context + kSignalLinkOffset, registers.link))) {
    return false;
  }
  stack.SwitchTo(registers.sp);
  return true;
}

// The frame pointer is often just data, so its slot is on the trail only once a rule needs it.
class Witness {
 public:
  explicit Witness(UnwindTrail* trail) : trail_(trail) {}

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
  uintptr_t fp_slot_ = 0;
};

[[gnu::always_inline]] inline bool StepToCaller(FrameRule rule, StackMemory& stack,
                                                Registers& registers, Witness& witness) {
  if (rule.cfa == Cfa::kStop) return false;
  if (rule.cfa != Cfa::kSp || rule.fp == Fp::kSavedAtFp) witness.UsedFp();
  uintptr_t cfa = (rule.cfa == Cfa::kSp ? registers.sp : registers.fp) + rule.cfa_offset;
  if (rule.cfa == Cfa::kSavedAtFp) {
    witness.Used(cfa);
    if (!stack.Read(cfa, cfa)) return witness.Lose();
  }
  // Only a frame that was interrupted has its link register, and may take no room at all.
  const uintptr_t link = std::exchange(registers.link, 0);
  const bool in_link = kHasLinkRegister && rule.return_offset == FrameRule::kInLink;
  // A caller's frame lies above its callee's; anything else is corruption, and could loop.
  if (in_link ? link == 0 || cfa < registers.sp : cfa <= registers.sp) return witness.Lose();
  registers.sp = cfa;

  if (rule.fp == Fp::kLost) {
    registers.fp = 0;
    witness.LoadedFp(0);
  } else if (rule.fp != Fp::kUnchanged) {
    const uintptr_t slot = (rule.fp == Fp::kSavedAtCfa ? cfa : registers.fp) + rule.fp_offset;
    witness.LoadedFp(slot);
    if (!stack.Read(slot, registers.fp)) return witness.Lose();
  }
  registers.pc = link;
  if (!in_link) {
    witness.Used(cfa + rule.return_offset);
    if (!stack.Read(cfa + rule.return_offset, registers.pc)) return witness.Lose();
  }
  registers.pc = Unsigned(registers.pc);
  return true;
}

}  // namespace

void ExpectFrames(std::span<const uintptr_t> addresses) {
  for (const uintptr_t address : addresses) rules.Prefetch(address);
}

[[gnu::noinline]] size_t Unwind(std::span<uintptr_t> addresses, UnwindTrail* trail) {
  Registers registers = CurrentRegisters();
  StackMemory stack(registers.sp);
  Witness witness(trail);
  const auto epoch = static_cast<uint32_t>(UnloadEpoch());
  const auto rule_at = [epoch](uintptr_t address) {
    FrameRule rule;
    if (!rules.Find(address, epoch, rule)) [[unlikely]] {
      rule = LearnRule(address, epoch);
    }
    return rule;
  };
  if (!StepToCaller(rule_at(registers.pc), stack, registers, witness)) return 0;
  bool interrupted = false;
  size_t count = 0;
  while (count < addresses.size() && registers.pc >= kLeastPageSize) {
    // A call that never returns can be its function's last instruction.
    const uintptr_t address = interrupted ? registers.pc : registers.pc - 1;
    addresses[count++] = address;
    const FrameRule rule = rule_at(address);
    interrupted = rule.cfa == Cfa::kSignalFrame;
    if (interrupted) witness.Lose();
    const bool stepped = interrupted ? StepToInterrupted(stack, registers)
                                     : StepToCaller(rule, stack, registers, witness);
    if (!stepped) break;
  }
  return count;
}

}  // namespace gputrace::interpose
