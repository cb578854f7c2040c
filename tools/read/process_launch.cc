#include "tools/read/process_launch.h"

#include "absl/strings/str_split.h"
#include "tools/read/masking.h"
#include "tools/read/segment_reader.h"
#include "trace_format/decoder.h"

namespace gputrace {
namespace {

std::optional<format::Launch> LaunchOf(const format::Process& process) {
  const std::vector<std::string> entries = absl::StrSplit(std::string(process.environment), '\0');
  return format::LaunchOf([&](std::string_view name) -> std::string_view {
    for (const std::string_view entry : entries) {
      if (entry.starts_with(name) && entry.substr(name.size()).starts_with('='))
        return entry.substr(name.size() + 1);
    }
    return {};
  });
}

}  // namespace

std::vector<std::pair<format::Launch, uint64_t>> LaunchesIn(const Trace& trace) {
  std::vector<std::pair<format::Launch, uint64_t>> launches;
  for (const TraceFile& file : trace.files) {
    if (file.header.writer != format::Writer::kProcess || file.header.fork_pid != 0) continue;
    // It describes itself before it does anything else.
    const auto segment = SegmentReader(file).Next();
    if (!segment) continue;
    format::Decoder decoder(segment->records, segment->start_time);
    while (decoder.Next()) {
      decoder.Visit([&]<typename Record>(const Record& record) {
        if constexpr (std::is_same_v<Record, format::Process>) {
          if (const auto launch = LaunchOf(RecordMask()(record)))
            launches.emplace_back(*launch, file.header.wall_time);
        }
      });
    }
  }
  return launches;
}

}  // namespace gputrace
