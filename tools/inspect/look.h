// One look inside a live Python process, to learn which of its variables keep what.
//
// It only reads, through /proc/PID/mem, and the process runs on meanwhile. So each path is read
// again before it is named, and what has changed by then gets no keeper.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/ledger/keeper.h"

namespace gputrace::inspect {

// A walk that meets one of these stops, and is incomplete.
struct LookLimits {
  std::chrono::milliseconds time = std::chrono::seconds(10);  // On the wall clock.
  uint64_t memory = uint64_t{500} << 20;
  uint64_t objects = 12'000'000;
};

// What one line of the job holds.
struct Group {
  std::span<const Claim> claims;
  // The top-level package through which the line got it, if any: "h5py". It tells whose objects
  // may own what no object points to.
  std::string_view package;
};

struct Target;

class Look {
 public:
  struct State;
  explicit Look(std::unique_ptr<State> state);
  Look(Look&&) noexcept;
  Look& operator=(Look&&) noexcept;
  ~Look();

  // Whether it reached every object. Only then can anything be called garbage or native.
  bool complete() const;
  // What it could not see, as sentences: the limit that it met, a PyTorch whose tensors it cannot
  // read. Empty if it saw everything.
  const std::vector<std::string>& gaps() const;
  // False if PyTorch is loaded and its layout is unknown. Tensors then have no keepers.
  bool understands_tensors() const;
  uint64_t objects() const;
  uint32_t python_version() const;  // As PY_VERSION_HEX.

  // The next three read the process again, so call them at once. They add little to the time.

  // Heaviest first, and a few at most. What it cannot be sure of is in none of them. The claims
  // must be among those that LookInside was given.
  std::vector<Kept> KeepersOf(const Group& group) const;

  // The `most` with the most bytes, and then as many more for each of mapped files, fds, threads
  // and processes.
  std::vector<Holdings> Largest(size_t most) const;

  // Empty unless IPython compiled a cell under that file name.
  std::optional<Cell> CellOf(std::string_view file) const;

 private:
  std::unique_ptr<State> state_;
};

// `known` has the claims of every group that will be asked about, which must have been live before
// this call. Ask only about those that are still live after it: what was freed meanwhile would seem
// to be held by native code.
//
// The error's message names the cause, and its code is:
//   kNotFound            the process has gone, or its interpreter has;
//   kFailedPrecondition  it has no Python;
//   kUnimplemented       its Python is one whose layout is unknown;
//   kPermissionDenied    we may not read it.
absl::StatusOr<Look> LookInside(pid_t pid, const LookLimits& limits,
                                std::span<const Claim> known = {});
absl::StatusOr<Look> LookInside(Target target, const LookLimits& limits,
                                std::span<const Claim> known = {});

}  // namespace gputrace::inspect
