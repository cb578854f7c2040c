#include <algorithm>
#include <cstring>
#include <functional>

#include "tools/threads/frame_rules.h"
#include "tools/threads/unwinder.h"

namespace gputrace::inspect {
namespace {

constexpr size_t kLongestCall = 7;
constexpr size_t kLongestPrologue = 96;

// Whether these kLongestCall bytes end with a call: a direct one, or FF /2.
bool EndsWithCall(std::string_view code) {
  const auto byte = [&](size_t back) { return static_cast<uint8_t>(code[code.size() - back]); };
  for (const size_t size : {2, 3, 4, 6, 7}) {
    if (byte(size) == 0xff && (byte(size - 1) & 0x38) == 0x10) return true;
  }
  return byte(5) == 0xe8;
}

// mov rbp, rsp
constexpr size_t kFrameSetup = 3;
bool SetsUpFrame(std::string_view code) { return code == "\x48\x89\xe5"; }

// How much room a function that goes on so makes for its variables, by `sub rsp`.
uint64_t RoomMadeBy(std::string_view prologue) {
  const size_t near = prologue.find("\x48\x83\xec");
  const size_t far = prologue.find("\x48\x81\xec");
  const size_t at = std::min(near, far);
  uint32_t room = 0;
  if (at != std::string_view::npos && at + 7 <= prologue.size())
    std::memcpy(&room, &prologue[at + 3], at == near ? 1 : sizeof room);
  return room;
}

// How far below its frame pointer a function has saved registers.
uint64_t SavedBelow(Dwarf_Frame* rules) {
  int64_t lowest = -2 * static_cast<int64_t>(kWord);
  for (size_t number = 0; number < kInstructionPointer; ++number)
    lowest = std::min(lowest, PlaceOfSaved(rules, number).value_or(0));
  return -lowest - 2 * kWord;
}

// Where the function has just set its frame pointer. Its rules change there.
std::optional<Address> StartOfFunction(Dwarf_CFI* tables, Address address,
                                       const std::function<bool(Address)>& is_prologue) {
  constexpr int kMostRows = 256;
  for (int rows = 0; rows < kMostRows; ++rows) {
    const Rules rules = RulesAt(tables, address);
    Dwarf_Addr start = 0;
    if (rules == nullptr || dwarf_frame_info(rules.get(), &start, nullptr, nullptr) < 0) break;
    if (is_prologue(start)) return start;
    address = std::min<Address>(start, address) - 1;
  }
  return std::nullopt;
}

}  // namespace

// The frame pointer lies above the function's saved registers and variables, just below a return
// address.
bool Unwinder::Guess(Module& module, Dwarf_Frame* rules, Address address, Registers& registers,
                     const StackCopy& stack) {
  if (BaseOfFrame(rules).value_or(FrameBase()).number != kFramePointer) return false;
  const auto start = StartOfFunction(module.tables.get(), address - module.bias, [&](Address at) {
    return SetsUpFrame(CodeAt(at + module.bias - kFrameSetup, kFrameSetup));
  });
  const Address lowest = registers[kStackPointer].value_or(0) + SavedBelow(rules) +
                         (start ? RoomMadeBy(CodeAt(*start + module.bias, kLongestPrologue)) : 0);
  for (Address at = lowest; at < lowest + kMostStackSearched; at += kWord) {
    const auto caller = stack.Word(at + kWord);
    if (!caller) break;
    if (at % (2 * kWord) == 0 && ModuleAt(*caller) != nullptr &&
        EndsWithCall(CodeAt(*caller - kLongestCall, kLongestCall))) {
      registers[kFramePointer] = at;
      break;
    }
  }
  return false;
}

}  // namespace gputrace::inspect
