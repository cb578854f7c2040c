// Defines a hook over a libc function:
//
//   HOOK(kFd, int, dup, (int fd)) { return RecordDuplicate(real_dup, real_dup(fd), fd); }
//
// `real_dup` is both the function's name in the trace and the way to call the real one.
#pragma once

#include "interpose/process/real_function.h"

namespace gputrace::interpose {

using format::kFd;
using format::kMapping;
using format::kShm;

}  // namespace gputrace::interpose

// While the image is dormant, the exported entry jumps straight to the real function: each return
// after a system call is mispredicted, and costs several times what the check does.
#define HOOK_WITH_FALLBACK(resource, Result, name, parameters, syscall)                  \
  [[gnu::used]] static constinit Hook<Result parameters> real_##name asm("real_" #name)( \
      #name, resource, syscall);                                                         \
  asm(ENTRY_PAST_DORMANT(#name, "real_" #name, "hook_" #name));                          \
  [[gnu::used]] static Result hook_##name parameters asm("hook_" #name);                 \
  static Result hook_##name parameters

// For a hook that has work to do in a dormant image too. The assembler name keeps it clear of its
// declaration in libc's headers, whose redirections and nonnull attributes vary.
#define HOOK_EVEN_DORMANT(Result, name, parameters) \
  HOOK_EVEN_DORMANT_AS(kNoResource, Result, name, parameters, kNoSyscall)

#define HOOK_EVEN_DORMANT_AS(resource, Result, name, parameters, syscall)             \
  static constinit Hook<Result parameters> real_##name(#name, resource, syscall);     \
  extern "C" [[gnu::visibility("default")]] Result hook_##name parameters asm(#name); \
  Result hook_##name parameters

#define HOOK(resource, Result, name, parameters) \
  HOOK_WITH_FALLBACK(resource, Result, name, parameters, kNoSyscall)

// For a function that comes with a twin named `name`64. `body` calls the real one as `real`.
#define HOOK_AND_64(resource, Result, name, parameters, ...)    \
  HOOK_AS_REAL(resource, Result, name, parameters, __VA_ARGS__) \
  HOOK_AS_REAL(resource, Result, name##64, parameters, __VA_ARGS__)

#define HOOK_AS_REAL(resource, Result, name, parameters, ...) \
  HOOK(resource, Result, name, parameters) {                  \
    auto& real = real_##name;                                 \
    __VA_ARGS__                                               \
  }

// For a function whose two versions in glibc behave differently. exports.map must name both.
#define HOOK_OLD_AND_NEW(Result, name, parameters, old_version, new_version, ...)        \
  HOOK_VERSION(Result, name, parameters, old, "@" old_version, old_version, __VA_ARGS__) \
  HOOK_VERSION(Result, name, parameters, new, "@@" new_version, nullptr, __VA_ARGS__)

#define HOOK_VERSION(Result, name, parameters, tag, suffix, version, ...)                   \
  asm(".symver versioned_" #name "_" #tag ", " #name suffix);                               \
  extern "C" [[gnu::visibility("default")]] Result versioned_##name##_##tag parameters {    \
    static constinit Hook<Result parameters> real(#name, kNoResource, kNoSyscall, version); \
    __VA_ARGS__                                                                             \
  }

// The optional argument after `last`. Reading one that was not passed is harmless on Linux's ABIs.
#define OPTIONAL_ARGUMENT(Type, last)      \
  __extension__({                          \
    va_list rest;                          \
    va_start(rest, last);                  \
    Type const value = va_arg(rest, Type); \
    va_end(rest);                          \
    value;                                 \
  })
