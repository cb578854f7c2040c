#include "tools/read/pack_columns.h"

#include <utility>

#include "tools/read/pack_layout.h"
#include "trace_format/framing.h"

namespace gputrace::pack {
namespace {

// Writes what comes before a record's fields, with the shortest varints.
void PutHead(std::string& out, const format::Framed& record) {
  std::array<char, format::kMaxVarintSize> elapsed = {};
  const size_t size = format::PutVarint(elapsed.data(), record.elapsed) - elapsed.data();
  out += static_cast<char>(record.code);
  if (record.code < format::kFarEcho) PutNumber(out, size + record.fields.size());
  if (record.code != format::kEcho) out.append(elapsed.data(), size);
}

}  // namespace

// Adds their count to the layout, and returns what follows the last one that can be written back
// as it was.
std::string_view Columns::AddRecords(std::string_view records) {
  uint64_t count = 0;
  std::string head;
  format::Framed record;
  for (std::string_view rest = records; TakeFramed(rest, record); ++count, records = rest) {
    head.clear();
    PutHead(head, record);
    if (head != std::string_view(records.data(), record.fields.data())) break;
    records_ += records[0];
    PutText(records_, record.fields);
    low_ += static_cast<char>(record.elapsed & 0xff);
    PutNumber(high_, record.elapsed >> 8);
  }
  PutNumber(layout_, count);
  return records;
}

void Columns::Add(const Piece& piece) {
  size_ += piece.bytes.size();
  std::string_view rest = piece.bytes;
  if (piece.segment) {
    PutText(layout_, rest.substr(0, sizeof *piece.segment));
    rest.remove_prefix(sizeof *piece.segment);
    const std::string_view records = rest.substr(0, piece.segment->committed);
    rest.remove_prefix(records.size() - AddRecords(records).size());
  }
  PutText(layout_, rest);
  PutNumber(layout_, 0);
}

std::array<std::string, 4> Columns::Take() {
  std::array<std::string, 4> parts;
  PutText(parts[0], layout_);
  PutText(parts[1], records_);
  PutText(parts[2], low_);
  PutText(parts[3], high_);
  *this = {};
  return parts;
}

std::optional<std::string> JoinColumns(std::string_view payload, size_t size) {
  Payload parts(payload);
  Payload layout(parts.Text());
  Payload records(parts.Text());
  Payload low(parts.Text());
  Payload high(parts.Text());
  std::string bytes;
  bytes.reserve(size);
  while (layout.more()) {
    bytes += layout.Text();
    for (uint64_t count = layout.Number(); count > 0; --count) {
      const std::string_view type = records.Bytes(1);
      const std::string_view fields = records.Text();
      const std::string_view first = low.Bytes(1);
      const uint64_t others = high.Number();
      if (!records.ok() || !low.ok() || !high.ok() || bytes.size() > size) return std::nullopt;
      PutHead(bytes, {static_cast<uint8_t>(type[0]), others << 8 | static_cast<uint8_t>(first[0]),
                      fields});
      bytes += fields;
    }
  }
  if (!parts.ok() || !layout.ok() || bytes.size() != size) return std::nullopt;
  return bytes;
}

}  // namespace gputrace::pack
