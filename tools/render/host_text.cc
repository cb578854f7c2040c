#include "tools/render/host_text.h"

#include <algorithm>
#include <cmath>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/wording.h"
#include "tools/render/captions.h"

namespace gputrace {

void WriteHostRows(const HostTable& table, Page& page) {
  constexpr size_t kBarWidth = 20;
  size_t width = 0;
  for (const HostRow& row : table.rows) width = std::max(width, row.label.size());
  for (const HostRow& row : table.rows) {
    const double share =
        static_cast<double>(row.bytes) / static_cast<double>(std::max<uint64_t>(table.limit, 1));
    const std::string bar(std::lround(std::min(share, 1.0) * kBarWidth),
                          row.owner == "free" ? '.' : '#');
    std::string line =
        fmt::format("{:<{}} {:>9}  {:<{}}", row.label, width, Bytes(row.bytes), bar, kBarWidth);
    if (row.note.empty()) line.erase(line.find_last_not_of(' ') + 1);
    page.Line(4, line, row.note);
  }
}

void WriteHostTable(const HostTable& table, Page& page) {
  page.Break();
  page.Paragraph("", Title(table), Ink::kPlain, Ink::kBold);
  WriteHostRows(table, page);
}

}  // namespace gputrace
