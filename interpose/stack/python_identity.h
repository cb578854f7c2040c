// Tells a code object from the earlier ones that had its address, at a bounded cost per frame.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "cpython/layouts.h"
#include "interpose/stack/python_objects.h"

namespace gputrace::interpose {

class CodeFingerprint {
 public:
  // Since 3.12 CPython numbers its code objects. Before, all that a trace stores of one has to
  // count, and by content: a loop of exec() gets the same addresses for the names and tables too.
  static uint64_t Of(const PythonLayout& layout, uintptr_t code) {
    CodeFingerprint print(layout);
    print.Add(code);
    if (layout.code.serial != kNoField) {
      // Zero once the numbers have run out.
      if (const auto serial = ReadField<uint32_t>(code, layout.code.serial); serial != 0) {
        print.Add(serial);
        return print.value_;
      }
    }
    const bool function = ReadField<uint32_t>(code, layout.code.flags) & kCodeNewLocals;
    const size_t samples = function ? kFunctionSamples : kModuleSamples;
    print.Add(ReadField<uint32_t>(code, layout.code.first_line));
    print.AddStr(ReadField(code, layout.code.function), samples);
    print.AddStr(ReadField(code, layout.code.file), samples);
    print.AddBytes(ReadField(code, layout.code.line_table), samples);
    return print.value_;
  }

  // Lets the cache misses of a whole stack overlap.
  static void Prefetch(const PythonLayout& layout, uintptr_t code) {
    if (layout.code.serial != kNoField) return;
    for (const FieldOffset field :
         {layout.code.function, layout.code.file, layout.code.line_table}) {
      const char* object = ReadField<const char*>(code, field);
      __builtin_prefetch(object + layout.object.hash);
      __builtin_prefetch(object + layout.object.hash + 64);
    }
  }

 private:
  // Words read of a text without a cached hash. Module bodies get more: a stack has few, they are
  // freed as soon as they have run, and they all have the same name and first line.
  // Powers of two, which spares a division.
  static constexpr size_t kFunctionSamples = 4;
  static constexpr size_t kModuleSamples = 32;
  static constexpr uint64_t kSpread = 0x9e3779b97f4a7c15;

  explicit CodeFingerprint(const PythonLayout& layout) : layout_(layout) {}

  void Add(uint64_t word) {
    value_ = (value_ ^ word) * kSpread;
    value_ ^= value_ >> 32;
  }

  bool AddCachedHash(uintptr_t object) {
    const auto hash = ReadField<int64_t>(object, layout_.object.hash);
    Add(object ^ hash);
    return hash != -1;
  }

  void AddStr(uintptr_t object, size_t samples) {
    if (AddCachedHash(object)) return;
    const PythonStr str = ReadStr(OwnMemory(), layout_, object);
    AddSamples({reinterpret_cast<const char*>(str.data), str.length * str.width}, samples);
  }

  void AddBytes(uintptr_t object, size_t samples) {
    if (!AddCachedHash(object)) AddSamples(ReadBytes(layout_, object), samples);
  }

  // Covers every byte of a text of up to `samples` words, and spreads evenly over a longer one.
  void AddSamples(std::string_view text, size_t samples) {
    uint64_t word = 0;
    if (text.size() < sizeof word) {
      for (const char byte : text) word = word << 8 | static_cast<uint8_t>(byte);
    } else {
      const size_t last = text.size() - sizeof word;
      const size_t step = std::max(sizeof word, text.size() >> std::countr_zero(samples));
      uint64_t sum = 0;  // Unlike Add, it leaves the products free to overlap.
      for (size_t at = 0; at < last; at += step) {
        __builtin_memcpy(&word, text.data() + at, sizeof word);
        sum = std::rotl(sum, 23) + (word ^ word >> 32) * kSpread;
      }
      Add(sum);
      __builtin_memcpy(&word, text.data() + last, sizeof word);
    }
    Add(word);
    Add(text.size());
  }

  const PythonLayout& layout_;
  uint64_t value_ = 0;
};

}  // namespace gputrace::interpose
