#include "tools/render/page.h"

#include <algorithm>
#include <array>
#include <utility>

#include "tools/render/render.h"

namespace gputrace {
namespace {

constexpr size_t kLeastTail = 40;

bool StartsCharacter(char byte) { return (byte & 0xc0) != 0x80; }
size_t Width(std::string_view text) { return std::ranges::count_if(text, StartsCharacter); }

std::string Cut(std::string text, size_t width) {
  if (Width(text) <= width) return text;
  size_t end = 0;
  for (size_t seen = 0; !StartsCharacter(text[end]) || seen++ < width - 3;) ++end;
  text.resize(end);
  return text + "...";
}

// A command in backquotes stays on one line, so that it can be copied.
size_t WordEnd(std::string_view text) {
  bool quoted = false;
  for (size_t at = text.find_first_not_of(' '); at < text.size(); ++at) {
    quoted ^= text[at] == '`';
    if (text[at] == ' ' && !quoted) return at;
  }
  return text.size();
}

}  // namespace

Page::Page(std::ostream& out, const TextStyle& style)
    : out_(out), colour_(style.colour), width_(style.width) {}

std::string Page::Inked(const std::string& text, Ink ink) const {
  static constexpr std::array kCodes = {"", "1", "2", "1;31", "1;33", "1;34"};
  if (!colour_ || ink == Ink::kPlain) return text;
  return std::string("\x1b[") + kCodes[static_cast<size_t>(ink)] + "m" + text + "\x1b[0m";
}

void Page::Paragraph(std::string_view label, std::string_view text, Ink label_ink, Ink ink) {
  const std::string shown = Printable(text);
  out_ << Inked(std::string(label), label_ink);
  std::string line;
  for (std::string_view rest = shown; !rest.empty();) {
    std::string_view word = rest.substr(0, WordEnd(rest));
    rest.remove_prefix(word.size());
    if (!line.empty() && label.size() + Width(line) + Width(word) > width_) {
      out_ << Inked(std::exchange(line, ""), ink) << '\n' << std::string(label.size(), ' ');
      word.remove_prefix(1);
    }
    line += word;
  }
  out_ << Inked(line, ink) << '\n';
  written_ = true;
}

void Page::Line(size_t indent, std::string_view head, std::string_view tail, Ink head_ink) {
  const std::string shown = Printable(head);
  out_ << std::string(indent, ' ') << Inked(shown, head_ink);
  const size_t used = indent + Width(shown) + 3;
  if (!tail.empty())
    out_ << "   " << Cut(Printable(tail), std::max(width_ - std::min(width_, used), kLeastTail));
  out_ << '\n';
  written_ = true;
}

void Page::Table(Rows rows) {
  const size_t columns = rows[0].size();
  std::vector<size_t> widths(columns);
  std::vector<bool> right(columns);
  for (size_t column = 0; column < columns; ++column) {
    right[column] = rows[0][column].starts_with('>');
    rows[0][column].erase(0, right[column] ? 1 : 0);
    for (size_t row = 1; row < rows.size(); ++row) {
      rows[row][column] = Printable(rows[row][column]);
      widths[column] = std::max(widths[column], Width(rows[row][column]));
    }
    if (widths[column] != 0) widths[column] = std::max(widths[column], rows[0][column].size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t column = 0; column < columns; ++column) {
      if (widths[column] == 0) continue;
      const std::string padding(widths[column] - Width(row[column]), ' ');
      const size_t room = std::max(width_ - std::min(width_, Width(line) + 2), kLeastTail);
      line += "  " + (right[column]          ? padding + row[column]
                      : column + 1 < columns ? row[column] + padding
                                             : Cut(row[column], room));
    }
    line.erase(line.find_last_not_of(' ') + 1);
    out_ << Inked(line, &row == rows.data() ? Ink::kDim : Ink::kPlain) << '\n';
  }
  written_ = true;
}

void Page::Glossary(const Terms& terms) {
  size_t widest = 0;
  for (const auto& [term, meaning] : terms) widest = std::max(widest, term.size());
  for (const auto& [term, meaning] : terms)
    Paragraph("  " + term + std::string(widest - term.size() + 2, ' '), meaning);
}

void Page::Verbatim(size_t indent, std::string_view text) {
  out_ << std::string(indent, ' ') << Printable(text) << '\n';
  written_ = true;
}

void Page::Heading(std::string_view text) {
  Break();
  Paragraph("", text, Ink::kPlain, Ink::kBold);
}

void Page::Break() {
  if (std::exchange(written_, false)) out_ << '\n';
}

}  // namespace gputrace
