#include <cstring>

#include "tools/threads/frame_rules.h"
#include "tools/threads/unwinder.h"

namespace gputrace::inspect {
namespace {

constexpr size_t kCallSize = 4;

// BL, or BLR with or without a signature.
bool IsCall(const std::string& code) {
  uint32_t word = 0;
  std::memcpy(&word, code.data(), sizeof word);
  return (word & 0xfc000000) == 0x94000000 || (word & 0xfefff000) == 0xd63f0000;
}

}  // namespace

// The frame pointer is at the lowest frame record: the caller's frame pointer and a return address.
// A function that makes no call has none, and returns by a register. The record is then its
// caller's, which is left out.
bool Unwinder::Guess(Module& /*module*/, Dwarf_Frame* rules, Address /*address*/,
                     Registers& registers, const StackCopy& stack) {
  const bool is_leaf = !PlaceOfSaved(rules, kReturnColumn);
  if (!is_leaf && BaseOfFrame(rules).value_or(FrameBase()).number != kFramePointer) return false;
  const Address lowest = registers[kStackPointer].value_or(0);
  for (Address at = lowest; at < lowest + kMostStackSearched; at += kWord) {
    const Address outer = stack.Word(at).value_or(0);
    const Address caller = Unsigned(stack.Word(at + kWord).value_or(0));
    const Module* module = outer > at && stack.Word(outer) ? ModuleAt(caller) : nullptr;
    if (module == nullptr || !IsCall(CodeAt(caller - kCallSize, kCallSize))) continue;
    if (!is_leaf) {
      registers[kFramePointer] = at;
      return false;
    }
    registers = {};
    registers[kInstructionPointer] = caller;
    registers[kFramePointer] = outer;
    registers[kStackPointer] = at + 2 * kWord;
    // That function's tables say how far its own record is above its stack pointer.
    const Rules next = RulesAt(module->tables.get(), caller - 1 - module->bias);
    const auto base = BaseOfFrame(next.get());
    if (base && base->number == kStackPointer) {
      const auto place = PlaceOfSaved(next.get(), kFramePointer);
      if (!place) return true;
      registers[kStackPointer] = outer - *place - base->offset;
    }
    return true;
  }
  return false;
}

}  // namespace gputrace::inspect
