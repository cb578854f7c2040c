// Lays text out: wrapped paragraphs and aligned tables. All that it is given is made printable.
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

  std::ostream& out_;
  bool colour_;
  size_t width_;
  bool written_ = false;
};

}  // namespace gputrace
