#include "interpose/stack/cfi_program.h"

#include <cstddef>
#include <utility>

#include "interpose/arch/registers.h"

namespace gputrace::interpose {
namespace {

enum Instruction : uint8_t {
  kNop = 0x00,
  kSetLoc = 0x01,
  kAdvanceLoc1 = 0x02,
  kAdvanceLoc2 = 0x03,
  kAdvanceLoc4 = 0x04,
  kOffsetExtended = 0x05,
  kRestoreExtended = 0x06,
  kUndefined = 0x07,
  kSameValue = 0x08,
  kRegister = 0x09,
  kRememberState = 0x0a,
  kRestoreState = 0x0b,
  kDefCfa = 0x0c,
  kDefCfaRegister = 0x0d,
  kDefCfaOffset = 0x0e,
  kDefCfaExpression = 0x0f,
  kExpression = 0x10,
  kOffsetExtendedSf = 0x11,
  kDefCfaSf = 0x12,
  kDefCfaOffsetSf = 0x13,
  kValOffset = 0x14,
  kValOffsetSf = 0x15,
  kValExpression = 0x16,
  kNegateSigned = 0x2d,  // Arm's: the return address is now signed, or no longer.
  kGnuArgsSize = 0x2e,
  kGnuNegativeOffsetExtended = 0x2f,
  // These three carry an operand in their low six bits.
  kAdvanceLoc = 0x40,
  kOffset = 0x80,
  kRestore = 0xc0,
};
constexpr uint8_t kOperandMask = 0x3f;

enum Operation : uint8_t {
  kDeref = 0x06,
  kAnd = 0x1a,
  kPlus = 0x22,
  kShl = 0x24,
  kGe = 0x2a,
  kLit0 = 0x30,
  kBreg0 = 0x70,
};

// Compilers nest remembered states one deep; the rest is for handwritten assembly.
constexpr size_t kMaxRemembered = 4;

using Cfa = FrameRule::Cfa;
using Fp = FrameRule::Fp;

struct Row {
  FrameRule rule;
  bool return_address_known = kHasLinkRegister;
  bool sp_is_cfa = true;
};

class Interpreter {
 public:
  Interpreter(const CfiProgram& program, uintptr_t address)
      : program_(program), address_(address), location_(program.start) {}

  FrameRule Run() {
    if (!Execute(program_.initial_instructions)) return {};
    initial_ = row_;
    if (!Execute(program_.instructions)) return {};
    const bool passable =
        row_.rule.cfa != Cfa::kStop && row_.return_address_known && row_.sp_is_cfa;
    return passable ? row_.rule : FrameRule{};
  }

 private:
  bool Execute(DwarfReader code) {
    while (!code.empty() && location_ <= address_ && !malformed_) Step(code);
    return code.ok() && !malformed_;
  }

  void Step(DwarfReader& code) {
    const uint8_t byte = code.Byte();
    const uint8_t operand = byte & kOperandMask;
    switch (byte > kOperandMask ? byte - operand : byte) {
      case kNop:
      case kNegateSigned:  // Every return address is stripped.
        return;
      case kGnuArgsSize:
        code.Uleb();
        return;
      case kSetLoc:
        location_ = code.Pointer(program_.pointer_encoding);
        return;
      case kAdvanceLoc:
        return Advance(operand);
      case kAdvanceLoc1:
        return Advance(code.Fixed(1));
      case kAdvanceLoc2:
        return Advance(code.Fixed(2));
      case kAdvanceLoc4:
        return Advance(code.Fixed(4));
      case kRememberState:
        return Remember();
      case kRestoreState:
        return Recall();
      case kDefCfa:
        SetCfaRegister(code.Uleb());
        return SetCfaOffset(code.Uleb());
      case kDefCfaSf:
        SetCfaRegister(code.Uleb());
        return SetCfaOffset(code.Sleb() * program_.data_alignment);
      case kDefCfaRegister:
        return SetCfaRegister(code.Uleb());
      case kDefCfaOffset:
        return SetCfaOffset(code.Uleb());
      case kDefCfaOffsetSf:
        return SetCfaOffset(code.Sleb() * program_.data_alignment);
      case kDefCfaExpression:
        return SetCfaExpression(code.Take(code.Uleb()));
      case kOffset:
        return Save(operand, Fp::kSavedAtCfa, code.Uleb() * program_.data_alignment);
      case kRestore:
        return Restore(operand);
      default:
        return StepColumn(byte, code.Uleb(), code);
    }
  }

  // The instructions whose first operand is a register.
  void StepColumn(uint8_t instruction, uint64_t column, DwarfReader& code) {
    switch (instruction) {
      case kOffsetExtended:
        return Save(column, Fp::kSavedAtCfa, code.Uleb() * program_.data_alignment);
      case kOffsetExtendedSf:
        return Save(column, Fp::kSavedAtCfa, code.Sleb() * program_.data_alignment);
      case kGnuNegativeOffsetExtended:
        return Save(column, Fp::kSavedAtCfa, -code.Uleb() * program_.data_alignment);
      case kRestoreExtended:
        return Restore(column);
      case kSameValue:
        return Save(column, Fp::kUnchanged);
      case kUndefined:
        return Save(column, Fp::kLost);
      case kRegister:
      case kValOffset:
        code.Uleb();
        return Save(column, Fp::kLost);
      case kValOffsetSf:
        code.Sleb();
        return Save(column, Fp::kLost);
      case kValExpression:
        code.Take(code.Uleb());
        return Save(column, Fp::kLost);
      case kExpression:
        return SaveAtExpression(column, code.Take(code.Uleb()));
      default:
        malformed_ = true;
    }
  }

  void Advance(uint64_t delta) { location_ += delta * program_.code_alignment; }

  void Remember() {
    malformed_ = depth_ == kMaxRemembered;
    if (!malformed_) remembered_[depth_++] = row_;
  }

  void Recall() {
    malformed_ = depth_ == 0;
    if (!malformed_) row_ = remembered_[--depth_];
  }

  void SetCfaRegister(uint64_t column) {
    row_.rule.cfa = column == kDwarfSp ? Cfa::kSp : column == kDwarfFp ? Cfa::kFp : Cfa::kStop;
  }

  void SetCfaOffset(uint64_t offset) {
    if (!std::in_range<int32_t>(static_cast<int64_t>(offset))) malformed_ = true;
    row_.rule.cfa_offset = static_cast<int32_t>(offset);
  }

  // x86-64's toolchains emit two expressions: GCC's for a realigned stack, and the linker's for the
  // PLT.
  void SetCfaExpression(DwarfReader code) {
    const auto next_is = [&code](auto... bytes) { return ((code.Byte() == bytes) && ...); };
    const uint8_t base = code.Byte();
    uint64_t offset = code.Sleb();
    Cfa cfa = Cfa::kStop;
    if (base == kBreg0 + kDwarfFp && next_is(kDeref)) {
      cfa = Cfa::kSavedAtFp;
    } else if (base == kBreg0 + kDwarfSp && next_is(kBreg0 + kDwarfReturn, 0, kLit0 + 15, kAnd)) {
      // Part-way through each 16-byte entry, the PLT pushes one word.
      const uint8_t after_push = code.Byte() - kLit0;
      if (address_ % 16 >= after_push) offset += sizeof(uintptr_t);
      if (after_push < 16 && next_is(kGe, kLit0 + 3, kShl, kPlus)) cfa = Cfa::kSp;
    }
    row_.rule.cfa = code.ok() && code.empty() ? cfa : Cfa::kStop;
    SetCfaOffset(offset);
  }

  void SaveAtExpression(uint64_t column, DwarfReader code) {
    const bool from_fp = code.Byte() == kBreg0 + kDwarfFp;
    const uint64_t offset = code.Sleb();
    Save(column, from_fp && code.ok() && code.empty() ? Fp::kSavedAtFp : Fp::kLost, offset);
  }

  void Save(uint64_t column, Fp where, uint64_t raw_offset = 0) {
    const auto offset = static_cast<int64_t>(raw_offset);
    if (column == kDwarfFp) {
      row_.rule.fp = std::in_range<int32_t>(offset) ? where : Fp::kLost;
      row_.rule.fp_offset = static_cast<int32_t>(offset);
    } else if (column == kDwarfReturn) {
      const bool saved = where == Fp::kSavedAtCfa && offset < 0 && std::in_range<int32_t>(offset);
      row_.return_address_known = saved || (kHasLinkRegister && where == Fp::kUnchanged);
      row_.rule.return_offset = saved ? static_cast<int32_t>(offset) : FrameRule::kInLink;
    } else if (column == kDwarfSp) {
      row_.sp_is_cfa = false;
    }
  }

  void Restore(uint64_t column) {
    if (column == kDwarfFp) {
      row_.rule.fp = initial_.rule.fp;
      row_.rule.fp_offset = initial_.rule.fp_offset;
    } else if (column == kDwarfReturn) {
      row_.return_address_known = initial_.return_address_known;
      row_.rule.return_offset = initial_.rule.return_offset;
    } else if (column == kDwarfSp) {
      row_.sp_is_cfa = initial_.sp_is_cfa;
    }
  }

  const CfiProgram& program_;
  const uintptr_t address_;
  uintptr_t location_;
  Row row_;
  Row initial_;
  Row remembered_[kMaxRemembered];
  uint8_t depth_ = 0;
  bool malformed_ = false;
};

}  // namespace

FrameRule RunCfiProgram(const CfiProgram& program, uintptr_t address) {
  return Interpreter(program, address).Run();
}

}  // namespace gputrace::interpose
