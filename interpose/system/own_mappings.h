// The mappings that this library makes. They are listed, so that a fault in one can be told from
// the program's own, and so that they stay out of what the program locks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace gputrace::interpose {

enum class Backing : uint8_t { kMemory, kTrace, kControl };

struct OwnMapping {
  uintptr_t end() const { return start + size; }

  uintptr_t start = 0;
  size_t size = 0;
  Backing backing = Backing::kMemory;
  const char* path = nullptr;  // Of its file. The text must last.
  uint64_t offset = 0;
};

// These return the address, or -errno. With a `start`, a mapping replaces the one of ours there.
long MapOwnMemory(size_t size, int flags = 0);
long MapOwnFile(const OwnMapping& wanted, long fd);

// Leaves private zeros in the place of one, or of a part of it. Returns whether it could.
bool CoverOwn(uintptr_t start, size_t size);

// All of one, or all but its first `kept` bytes. Returns whether it could.
bool UnmapOwn(const void* start, size_t size, size_t kept = 0);

// For one that is made and removed by other means.
void ListOwn(const OwnMapping& mapping);
void UnlistOwn(const void* start);

// The lowest that ends above `address`. Safe in a signal handler.
std::optional<OwnMapping> NextOwnMapping(uintptr_t address);

// Whether mlockall(MCL_FUTURE) may be in force, which our later mappings must then escape.
void SetFutureLocked(bool locked);
bool FutureLocked();

}  // namespace gputrace::interpose
