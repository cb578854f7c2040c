// Hooks over functions of libraries that the program may or may not load, such as CUDA's.
//
// A program can hold several copies of such a library, so each function has several wrappers, and
// each wrapper stands for one real function. A wrapper has the type that the vendor's header gives.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>

#include "interpose/loader/modules.h"
#include "interpose/log/recording.h"

namespace gputrace::interpose {

class Wrapped : public Call {
 public:
  static constexpr size_t kSlots = 6;
  using Wrappers = std::array<void*, kSlots>;

  // `version` is the CUDA version from which a look-up of `function` yields this signature.
  constexpr Wrapped(const char* function, const char* symbol, int version,
                    std::string_view resource, Wrappers (*wrappers)())
      : Call(function, resource), symbol_(symbol), version_(version), wrappers_(wrappers) {}

  const char* symbol() const { return symbol_; }
  int version() const { return version_; }

  // What a look-up should return in place of `real`. With no slot left, that is `real` itself.
  void* Wrap(void* real);
  void* RealOf(size_t slot) const { return real_[slot].load(std::memory_order_acquire); }

  // For an exported wrapper: what the caller would have been bound to, or null. `version` is that
  // of the caller's reference, or null.
  [[gnu::always_inline]] void* RealFor(const char* version, void* caller) {
    const auto word = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
    const uint64_t key = word(caller) ^ word(version) << 24 ^ UnloadEpoch() << 48;
    Recent& recent = recent_[word(caller) / 8 % recent_.size()];
    void* real = recent.real.load(std::memory_order_relaxed);
    if (recent.check.load(std::memory_order_relaxed) != (key ^ word(real))) [[unlikely]] {
      real = Bind(version, caller);
      if (real == nullptr) return nullptr;
      recent.real.store(real, std::memory_order_relaxed);
      recent.check.store(key ^ word(real), std::memory_order_relaxed);
    }
    return real;
  }

 private:
  // Two writers may tear it, and it then matches no key.
  struct Recent {
    std::atomic<uint64_t> check;
    std::atomic<void*> real;
  };

  void* Bind(const char* version, void* caller) const;

  std::array<Recent, 4> recent_ = {};
  const char* symbol_;
  int version_;
  Wrappers (*wrappers_)();
  std::array<std::atomic<void*>, kSlots> real_ = {};
};

// Every function that WRAP defines.
std::span<Wrapped* const> AllWrapped();

// The one that dlsym should wrap under this name, or null.
Wrapped* FindWrapped(const char* symbol);

template <size_t kSize>
struct VersionName {
  constexpr VersionName(const char (&name)[kSize]) {  // NOLINT(google-explicit-constructor)
    std::copy_n(name, kSize, text);
  }
  char text[kSize] = {};
};

// Makes the real call when called.
template <typename Function>
struct Forward : Function {
  void* address;  // Of the real function.
};

// Marks a way of tracing that keeps no state, and that a dormant image can so go past.
template <typename Trace>
struct OnlyRecords : Trace {
  static constexpr bool kOnlyRecords = true;
};
template <typename Trace>
OnlyRecords(Trace) -> OnlyRecords<Trace>;

// Each wrapper calls kTrace(function, real, arguments...), where real() makes the call as it came.
// Without the real library it returns kAbsent.
template <Wrapped& kFunction, const auto& kTrace, int kAbsent, typename Pointer>
struct Wrappers;

template <Wrapped& kFunction, const auto& kTrace, int kAbsent, typename Result, typename... Args>
struct Wrappers<kFunction, kTrace, kAbsent, Result (*)(Args...)> {
  static Result Absent() {
    if constexpr (std::is_pointer_v<Result>) {
      return nullptr;
    } else {
      return static_cast<Result>(kAbsent);
    }
  }

  // A library that forwards to another under the same name, as libcudnn does, makes one call.
  [[gnu::noinline]] static Result Run(Args... args, void* address) {
    if (address == nullptr) return Absent();
    const auto real = reinterpret_cast<Result (*)(Args...)>(address);
    if (thread_state.forwarding == &kFunction) return real(args...);
    const auto forward = [&] {
      struct Restore {
        ~Restore() { thread_state.forwarding = outer; }
        const void* outer;
      } const restore = {std::exchange(thread_state.forwarding, &kFunction)};
      return real(args...);
    };
    return kTrace(kFunction, Forward<decltype(forward)>{forward, address}, args...);
  }

  [[gnu::always_inline]] static Result Enter(Args... args, void* address) {
    if constexpr (requires { kTrace.kOnlyRecords; }) {
      if (Dormant() && address != nullptr)
        return reinterpret_cast<Result (*)(Args...)>(address)(args...);
    }
    return Run(args..., address);
  }

  template <size_t kSlot>
  static Result Slot(Args... args) {
    return Enter(args..., kFunction.RealOf(kSlot));
  }

  template <VersionName kVersion>
  static Result Exported(Args... args) {
    const char* version = kVersion.text[0] == '\0' ? nullptr : kVersion.text;
    return Enter(args..., kFunction.RealFor(version, __builtin_return_address(0)));
  }

  static Wrapped::Wrappers All() {
    return []<size_t... kSlot>(std::index_sequence<kSlot...>) {
      return Wrapped::Wrappers{reinterpret_cast<void*>(Slot<kSlot>)...};
    }(std::make_index_sequence<Wrapped::kSlots>());
  }
};

// A handle or an address, as the trace keeps it.
template <typename Handle>
uint64_t KeyOf(Handle handle) {
  if constexpr (std::is_pointer_v<Handle>) {
    return reinterpret_cast<uintptr_t>(handle);
  } else {
    return handle;
  }
}

}  // namespace gputrace::interpose

// Defines the wrappers of `symbol`, whose type is `Pointer`, and lists it for AllWrapped.
#define WRAP(function, symbol, version, resource, Pointer, trace, absent)             \
  extern Wrapped symbol##_wrapped;                                                    \
  using symbol##_wrappers = Wrappers<symbol##_wrapped, trace, absent, Pointer>;       \
  constinit Wrapped symbol##_wrapped(function, #symbol, version, resource,            \
                                     symbol##_wrappers::All);                         \
  [[gnu::used, gnu::section("gputrace_wrapped")]] constinit Wrapped* symbol##_entry = \
      &symbol##_wrapped;

// Exports `symbol` under a version that is not the default. Linked callers reach it, while a probe
// by dlsym(RTLD_DEFAULT) still finds nothing when the real library is absent.
#define EXPORT_AS(symbol, tag, node, version)                                              \
  [[gnu::used]] constexpr auto symbol##_target_##tag asm("target_" #symbol "_" #tag) =     \
      &symbol##_wrappers::Exported<version>;                                               \
  asm(".pushsection .text\n"                                                               \
      ".globl versioned_" #symbol "_" #tag                                                 \
      "\n"                                                                                 \
      ".type versioned_" #symbol "_" #tag                                                  \
      ", @function\n"                                                                      \
      "versioned_" #symbol "_" #tag                                                        \
      ":\n" JUMP_THROUGH("target_" #symbol "_" #tag) ".size versioned_" #symbol "_" #tag   \
                                                     ", . - versioned_" #symbol "_" #tag   \
                                                     "\n"                                  \
                                                     ".symver versioned_" #symbol "_" #tag \
                                                     ", " #symbol "@" node                 \
                                                     "\n"                                  \
                                                     ".popsection");

#define EXPORT_VERSION(symbol, tag, version) EXPORT_AS(symbol, tag, version, version)

// glibc binds references without a version to the first node of exports.map.
#define EXPORT_UNVERSIONED(symbol) EXPORT_AS(symbol, any, "GPUTRACE", "")
