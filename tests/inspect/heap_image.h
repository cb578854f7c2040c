// A copy of all that a look reads of a real Python, to be damaged and looked at again.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "tools/inspect/look.h"
#include "tools/inspect/target.h"

namespace gputrace::inspect {

class HeapImage {
 public:
  // Of `python3` on the PATH, running a job whose global `kept` has all of the claims.
  HeapImage();

  // Each 8 bytes of `damage` change one word. It aborts if an answer is impossible.
  std::vector<Kept> LookAt(std::span<const uint8_t> damage) const;

  const std::vector<Claim>& claims() const { return claims_; }

 private:
  std::vector<Kept> Ask(Target target) const;

  std::map<Address, std::vector<uint64_t>> pages_;
  std::vector<Address> words_;  // Those that are not zero.
  std::vector<Region> regions_;
  PythonSymbols symbols_;
  std::vector<Claim> claims_;
};

}  // namespace gputrace::inspect
