// What libdw makes of a module's unwind tables at one address.
#pragma once

#include <dwarf.h>
#include <elfutils/libdw.h>

#include <array>
#include <cstdlib>
#include <memory>
#include <optional>

#include "tools/inspect/memory.h"

namespace gputrace::inspect {

using Rules = std::unique_ptr<Dwarf_Frame, decltype(&free)>;

inline Rules RulesAt(Dwarf_CFI* tables, Address address) {
  Dwarf_Frame* rules = nullptr;
  if (tables != nullptr) dwarf_cfi_addrframe(tables, address, &rules);
  return {rules, free};
}

struct FrameBase {
  uint64_t number = 0;  // Of a register.
  uint64_t offset = 0;
};

// Empty unless the caller's stack pointer, the CFA, is simply that.
inline std::optional<FrameBase> BaseOfFrame(Dwarf_Frame* rules) {
  Dwarf_Op* operations = nullptr;
  size_t count = 0;
  if (rules == nullptr || dwarf_frame_cfa(rules, &operations, &count) != 0 || count != 1 ||
      operations[0].atom != DW_OP_bregx) {
    return std::nullopt;
  }
  return FrameBase{operations[0].number, operations[0].number2};
}

// From the CFA, if the function has saved the register on the stack.
inline std::optional<int64_t> PlaceOfSaved(Dwarf_Frame* rules, size_t number) {
  std::array<Dwarf_Op, 3> room = {};
  Dwarf_Op* operations = nullptr;
  size_t count = 0;
  dwarf_frame_register(rules, static_cast<int>(number), room.data(), &operations, &count);
  if (count != 2 || operations[1].atom != DW_OP_plus_uconst) return std::nullopt;
  return static_cast<int64_t>(operations[1].number);
}

}  // namespace gputrace::inspect
