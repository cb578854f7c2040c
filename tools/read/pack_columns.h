// Makes trace bytes compress well, and gives them back exactly. A training step repeats the last
// one in all but its timing, so the records' times go to columns of their own.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "tools/read/segment_copier.h"

namespace gputrace::pack {

class Columns {
 public:
  void Add(const Piece& piece);
  // How many bytes were added.
  size_t size() const { return size_; }

  // The parts of the payload, which are best compressed each by itself. Leaves this empty.
  std::array<std::string, 4> Take();

 private:
  std::string_view AddRecords(std::string_view records);

  size_t size_ = 0;
  std::string layout_;
  std::string records_;
  std::string low_;   // The first byte of each record's `elapsed`.
  std::string high_;  // Its other bytes.
};

// Empty unless the payload is well formed and stands for `size` bytes.
std::optional<std::string> JoinColumns(std::string_view payload, size_t size);

}  // namespace gputrace::pack
