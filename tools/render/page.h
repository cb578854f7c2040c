// Lays text out: wrapped paragraphs and aligned tables. All that it is given is made printable.
// Where a terminal is too narrow for one of them, it takes more lines and leaves nothing out.
#pragma once

#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "tools/render/render.h"

namespace gputrace {

enum class Ink { kPlain, kBold, kDim, kRed, kYellow, kBlue };

using Rows = std::vector<std::vector<std::string>>;
using Terms = std::vector<std::pair<std::string, std::string>>;

struct BarRow {
  std::string label;
  uint64_t bytes = 0;
  bool free = false;
  std::string note;
};

// That share of `width` characters.
std::string Bar(double share, size_t width, char fill = '#');

class Page {
 public:
  Page(std::ostream& out, const TextStyle& style);

  // `label` starts the first line, and the lines after it are indented as far.
  void Paragraph(std::string_view label, std::string_view text, Ink label_ink = Ink::kPlain,
                 Ink ink = Ink::kPlain);

  // One line that is cut, not wrapped: `head` whole, and what fits of `tail`.
  void Line(size_t indent, std::string_view head, std::string_view tail,
            Ink head_ink = Ink::kPlain);

  // The first row is the heading. A heading that starts with ">" aligns its column to the right.
  // Columns that are empty in every other row are left out.
  void Table(Rows rows);

  // The parts of `whole`, which stands beside the first of them if `named`.
  void Bars(size_t indent, const std::vector<BarRow>& rows, uint64_t whole, bool named);

  // Each term, and what it means.
  void Glossary(const Terms& terms);

  // One line, however long.
  void Verbatim(size_t indent, std::string_view text);

  // In bold, after a break.
  void Heading(std::string_view text);

  // An empty line, unless nothing has been written since the last.
  void Break();

 private:
  std::string Inked(const std::string& text, Ink ink) const;
  void Wrap(size_t indent, std::string_view text, Ink ink);
  std::string Tail(const std::string& text, size_t used) const;
  bool Fits(const std::string& tail, size_t used) const;
  void List(const Rows& rows);

  std::ostream& out_;
  bool colour_;
  size_t columns_;
  size_t width_;
  bool written_ = false;
};

}  // namespace gputrace
