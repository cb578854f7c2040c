#include "tools/render/host_text.h"

#include "tools/render/captions.h"

namespace gputrace {

void WriteHostRows(const HostTable& table, Page& page) {
  std::vector<BarRow> rows;
  for (const HostRow& row : table.rows)
    rows.push_back({row.label, row.bytes, row.owner == HostRow::Owner::kFree, row.note});
  page.Bars(4, rows, table.limit, false);
}

void WriteHostTable(const HostTable& table, Page& page) {
  page.Break();
  page.Paragraph("", Title(table), Ink::kPlain, Ink::kBold);
  WriteHostRows(table, page);
}

}  // namespace gputrace
