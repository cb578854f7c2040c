#include "tools/render/card_text.h"

#include <algorithm>
#include <cmath>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/card_table.h"
#include "tools/diagnose/wording.h"
#include "tools/render/captions.h"

namespace gputrace {
namespace {

constexpr size_t kBarWidth = 20;

}  // namespace

void WriteCardRows(const CardTable& table, Page& page) {
  size_t width = 0;
  for (const CardRow& row : table.rows) width = std::max(width, Label(row).size());
  for (const CardRow& row : table.rows) {
    const double share =
        static_cast<double>(row.bytes) / static_cast<double>(std::max<uint64_t>(table.capacity, 1));
    const std::string bar(std::lround(std::min(share, 1.0) * kBarWidth),
                          row.owner == kFree ? '.' : '#');
    std::string line = fmt::format("{:<9} {:<{}} {:>9}  {:<{}}",
                                   &row == table.rows.data() ? Bytes(table.capacity) : "",
                                   Label(row), width, Bytes(row.bytes), bar, kBarWidth);
    if (row.note.empty()) line.erase(line.find_last_not_of(' ') + 1);
    page.Line(2, line, row.note);
  }
  if (table.managed != 0) {
    page.Paragraph(
        "  ",
        fmt::format("Apart from that, {} is managed memory, which moves between card and host.",
                    Bytes(table.managed)));
  }
}

}  // namespace gputrace
