#include "tools/render/card_text.h"

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/gpu/card_table.h"
#include "tools/render/captions.h"
#include "tools/words/wording.h"

namespace gputrace {

void WriteCardRows(const CardTable& table, Page& page) {
  std::vector<BarRow> rows;
  for (const CardRow& row : table.rows)
    rows.push_back({Label(row), row.bytes, row.owner == kFree, row.note});
  page.Bars(2, rows, table.capacity, true);
  if (table.managed != 0) {
    page.Paragraph(
        "  ",
        fmt::format("Apart from that, {} is managed memory, which moves between card and host.",
                    Bytes(table.managed)));
  }
}

}  // namespace gputrace
