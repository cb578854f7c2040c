#include "tools/read/pack_summary.h"

#include "tools/read/packed_file.h"

namespace gputrace::pack {
namespace {

// Another version may learn other things from the same records.
constexpr std::string_view kSummarizer = GPUTRACE_VERSION;

uint64_t SumOfHeaders(std::span<const TraceFile> files) {
  std::string headers;
  for (const TraceFile& file : files) headers += BytesOf(file.header);
  return format::Checksum(headers.data(), headers.size());
}

}  // namespace

std::string Labelled(std::string_view state, std::span<const TraceFile> files) {
  std::string summary;
  PutText(summary, kSummarizer);
  PutNumber(summary, SumOfHeaders(files));
  PutText(summary, state);
  return summary;
}

std::string SummaryOf(std::span<const TraceFile> files) {
  std::string summary;
  for (const TraceFile& file : files) {
    // Another copy of a running job's file can have more records under the same header.
    if (file.path.parent_path() != files[0].path.parent_path()) return {};
    const auto* packed = dynamic_cast<const PackedFile*>(file.stored.get());
    if (packed != nullptr && summary.empty()) summary = packed->ReadSummary();
  }
  Payload payload(summary);
  if (payload.Text() != kSummarizer || payload.Number() != SumOfHeaders(files)) return {};
  return std::string(payload.Text());
}

}  // namespace gputrace::pack
