// Masks credentials in records whose writer left them in.
#pragma once

#include <string>
#include <type_traits>

#include "tools/read/segment_copier.h"
#include "trace_format/records.h"

namespace gputrace {

template <typename Record>
concept MayHoldSecret =
    std::is_same_v<Record, format::Process> || std::is_same_v<Record, format::Exec> ||
    std::is_same_v<Record, format::Refuse> || std::is_same_v<Record, format::Mark> ||
    std::is_same_v<Record, format::ScopeBegin>;

// The text of a result lasts until the next call, or as long as that of `record`.
class RecordMask {
 public:
  format::Process operator()(format::Process record);
  format::Exec operator()(format::Exec record);
  template <MayHoldSecret Record>
  Record operator()(Record record) {
    record.name.text = WithoutUrls(record.name.text);
    return record;
  }

 private:
  std::string_view WithoutUrls(std::string_view name);

  std::string text_;
  std::string environment_;
};

// For a copy that leaves the machine. Every record keeps its place and size, which a checkpoint may
// count on. What a reader would drop as damage cannot be searched, so it is overwritten.
void MaskInPlace(Piece& piece);

}  // namespace gputrace
