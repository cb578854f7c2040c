// Records of any type, filled from a seed.
#pragma once

#include <array>
#include <cerrno>
#include <random>
#include <string_view>
#include <tuple>

#include "trace_format/gpu.h"
#include "trace_format/limited.h"
#include "trace_format/records.h"

namespace gputrace {

class RandomRecords {
 public:
  explicit RandomRecords(uint64_t seed) : random_(seed) {}

  uint64_t Below(uint64_t bound) { return random_() % bound; }

  // Mostly from a few values, so that ids, keys and pids of different records meet.
  uint64_t Number() {
    static constexpr std::array<uint64_t, 6> kErrors = {EMFILE, ENOSPC, ENOMEM,
                                                        ENOENT, EEXIST, ENFILE};
    switch (Below(16)) {
      case 0:
        return random_() >> Below(64);
      case 1:
        return UINT64_MAX - Below(2);
      case 2:
      case 3:
        return Below(6) * 4096;
      case 4:
        return (uint64_t{1} << 46) + Below(6) * 4096;
      case 5:
        return kErrors[Below(kErrors.size())];
      default:
        return Below(5);
    }
  }

  std::string_view Text() {
    using std::string_view_literals::operator""sv;
    static constexpr std::array kTexts = {""sv,
                                          ""sv,
                                          format::kFd,
                                          format::kShm,
                                          format::kMapping,
                                          format::kHeap,
                                          format::kGpuMemory,
                                          format::kGpuHandle,
                                          format::kGpuRange,
                                          format::kPinnedMemory,
                                          format::kTensor,
                                          format::kContext,
                                          format::kThread,
                                          format::kLockedMemory,
                                          "cudnn-handle"sv,
                                          "pthread_create"sv,
                                          "/dev/shm"sv,
                                          "/dev/shm/a"sv,
                                          "/dev/shm/torch_1"sv,
                                          "/dev/shm/a/7"sv,
                                          "\x1b[2J\xff{}"sv,
                                          "RANK=1\0"sv,
                                          "\1\2\2\1"sv,
                                          "\3\x80"sv,
                                          "7"sv};
    return kTexts[Below(kTexts.size())];
  }

  template <typename Record>
  Record Make() {
    Record record;
    Record::Fields(record, [&]<typename Field>(const char*, Field& field) {
      if constexpr (std::is_enum_v<Field>) {
        field = static_cast<Field>(Below(7));
      } else if constexpr (std::is_same_v<Field, uint64_t> || std::is_same_v<Field, format::Key>) {
        field = {Number()};
      } else {
        field = {Text()};
      }
    });
    return record;
  }

  // Passes a record of a random type to `use`.
  void MakeAny(auto use) {
    [&]<typename... Records>(std::tuple<Records...>*) {
      uint64_t skipped = Below(sizeof...(Records));
      std::ignore = ((skipped-- == 0 && (use(Make<Records>()), true)) || ...);
    }(static_cast<format::AllRecords*>(nullptr));
  }

 private:
  std::mt19937_64 random_;
};

}  // namespace gputrace
