// Writes a trace file with ordinary system calls, one sealed segment at a time.
#pragma once

#include <filesystem>
#include <string>

#include "tools/fold/segment_packer.h"
#include "tools/system/file.h"
#include "trace_format/budget.h"

namespace gputrace {

class TraceWriter {
 public:
  // With a `budget`, it counts what it writes there, and writes nothing that does not fit.
  TraceWriter(const std::filesystem::path& folder, const format::FileHeader& header,
              format::SizeBudget* budget = nullptr);

  // False once anything could not be written.
  bool ok() const { return ok_; }

  template <typename Record>
  void Write(uint64_t time, const Record& record) {
    packer_.Write(time, record);
    if (packer_.has_sealed()) Append();
  }

  // For a record that is coded already, with no key and no name.
  void Copy(uint64_t time, uint8_t type, std::string_view fields) {
    packer_.Copy(time, type, fields);
    if (packer_.has_sealed()) Append();
  }

  void Flush();

 private:
  void Append();

  File file_;
  format::SizeBudget* budget_;
  uint64_t end_ = sizeof(format::FileHeader);
  bool ok_ = true;
  SegmentPacker packer_;
};

}  // namespace gputrace
