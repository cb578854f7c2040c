// Records on their way from a child task to the monitor's file. They have no keys, names or times.
#pragma once

#include <string>

#include "tools/monitor/trace_writer.h"
#include "trace_format/framing.h"

namespace gputrace {

class CodedRecords {
 public:
  void Add(const auto& record) {
    const size_t size = bytes_.size();
    bytes_.resize(size + format::MaxEncodedSize(record));
    bytes_.resize(format::Encode(record, 0, coding_, &bytes_[size]) - bytes_.data());
  }
  const std::string& bytes() const { return bytes_; }

  static void Copy(std::string_view bytes, uint64_t time, TraceWriter& writer) {
    for (format::Framed record; !bytes.empty() && format::TakeFramed(bytes, record);)
      writer.Copy(time, record.code, record.fields);
    writer.Flush();
  }

 private:
  std::string bytes_;
  format::CodingState coding_;
};

}  // namespace gputrace
