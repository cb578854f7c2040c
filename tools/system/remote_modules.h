// The modules of another process, read from its memory: their files may have been replaced since.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tools/system/file.h"
#include "tools/system/proc_files.h"

namespace gputrace {

struct RemoteSymbol {
  bool Holds(uint64_t at) const { return at >= address && at - address < size; }

  uint64_t address = 0;  // 0 if there is none.
  uint64_t size = 0;
};

class RemoteModule {
 public:
  // `memory` is /proc/PID/mem, and `first` maps the start of the file.
  RemoteModule(const File& memory, const MappedRange& first);

  bool Holds(uint64_t address) const { return address >= first_.start && address < end_; }
  bool is_elf() const { return end_ != 0; }
  const MappedRange& first() const { return first_; }

  // A function that it exports, in any version.
  RemoteSymbol Find(std::string_view name) const;

  // Where these bytes first occur in its code, or 0.
  uint64_t FindCode(std::string_view bytes) const;

 private:
  template <typename T>
  T Read(uint64_t address) const;
  RemoteSymbol Match(uint32_t index, std::string_view name) const;

  const File* memory_;
  MappedRange first_;
  uint64_t bias_ = 0;
  uint64_t end_ = 0;
  RemoteSymbol code_;
  uint64_t symbols_ = 0;
  uint64_t strings_ = 0;
  uint64_t gnu_hash_ = 0;
  uint64_t sysv_hash_ = 0;
};

std::vector<RemoteModule> ModulesOf(const File& memory, const std::vector<MappedRange>& ranges);

}  // namespace gputrace
