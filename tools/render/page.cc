#include "tools/render/page.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "spdlog/fmt/fmt.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// Longer lines are hard to read, however wide the window.
constexpr size_t kWidest = 100;
constexpr size_t kNarrowest = 24;
// Less of a site or a line of source tells little.
constexpr size_t kLeastTail = 40;
// Beside a label, less room than this makes a ribbon of the text.
constexpr size_t kLeastText = 28;
constexpr size_t kIndent = 4;
constexpr std::string_view kGap = "   ";
constexpr size_t kBarWidth = 20;
constexpr size_t kBytesWidth = 9;

size_t Spare(size_t room, size_t used) { return room - std::min(room, used); }

// In columns, of which a Chinese character takes two. fmt knows that, and tells by what it pads.
size_t Width(std::string_view text) {
  return text.empty() ? 0 : 2 * text.size() - fmt::formatted_size("{:<{}}", text, text.size());
}

std::string Cut(const std::string& text, size_t width) {
  if (Width(text) <= width) return text;
  size_t end = 0;
  for (size_t next = 1; next < text.size(); ++next) {
    if ((text[next] & 0xc0) == 0x80) continue;  // Within a character.
    if (Width(std::string_view(text).substr(0, next)) + 3 > width) break;
    end = next;
  }
  return text.substr(0, end) + "...";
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

std::string Trimmed(std::string text) { return text.erase(text.find_last_not_of(' ') + 1); }

}  // namespace

std::string Bar(double share, size_t width, char fill) {
  std::string bar(std::lround(std::min(share, 1.0) * static_cast<double>(width)), fill);
  return bar;
}

Page::Page(std::ostream& out, const TextStyle& style)
    : out_(out),
      colour_(style.colour),
      columns_(std::max(style.columns, kNarrowest)),
      width_(std::min(columns_, kWidest)) {}

std::string Page::Inked(const std::string& text, Ink ink) const {
  static constexpr std::array kCodes = {"", "1", "2", "1;31", "1;33", "1;34"};
  if (!colour_ || ink == Ink::kPlain || text.empty()) return text;
  return std::string("\x1b[") + kCodes[static_cast<size_t>(ink)] + "m" + text + "\x1b[0m";
}

// The first line is already indented.
void Page::Wrap(size_t indent, std::string_view text, Ink ink) {
  std::string line;
  while (!text.empty()) {
    std::string_view word = text.substr(0, WordEnd(text));
    text.remove_prefix(word.size());
    if (!line.empty() && indent + Width(line) + Width(word) > width_) {
      out_ << Inked(std::exchange(line, ""), ink) << '\n' << std::string(indent, ' ');
      word.remove_prefix(std::min(word.find_first_not_of(' '), word.size()));
    }
    line += word;
  }
  out_ << Inked(line, ink) << '\n';
  written_ = true;
}

void Page::Paragraph(std::string_view label, std::string_view text, Ink label_ink, Ink ink) {
  if (label.size() <= 3 * kIndent || label.size() + kLeastText <= width_) {
    out_ << Inked(std::string(label), label_ink);
    return Wrap(label.size(), Printable(text), ink);
  }
  out_ << Inked(Trimmed(std::string(label)), label_ink) << '\n' << std::string(kIndent, ' ');
  Wrap(kIndent, Printable(text), ink);
}

// What is shown of the last part of a line, after so many columns.
std::string Page::Tail(const std::string& text, size_t used) const {
  return Cut(text, std::min(std::max(Spare(width_, used), kLeastTail), Spare(columns_, used)));
}

bool Page::Fits(const std::string& tail, size_t used) const {
  return used + std::min(Width(tail), kLeastTail) <= columns_;
}

void Page::Line(size_t indent, std::string_view head, std::string_view tail, Ink head_ink) {
  const std::string shown = Printable(head);
  const std::string rest = Printable(tail);
  const size_t used = indent + Width(shown) + kGap.size();
  out_ << std::string(indent, ' ');
  written_ = true;
  if (rest.empty() ? used - kGap.size() <= columns_ : Fits(rest, used)) {
    out_ << Inked(shown, head_ink) << (rest.empty() ? "" : kGap) << Tail(rest, used) << '\n';
    return;
  }
  Wrap(indent, Trimmed(shown), head_ink);
  const size_t below = indent + 2 + (Trimmed(shown).empty() ? 0 : shown.find_first_not_of(' '));
  if (!rest.empty()) Verbatim(below, Tail(rest, below));
}

void Page::Table(Rows rows) {
  const size_t columns = rows[0].size();
  std::vector<size_t> widths(columns);
  std::vector<bool> right(columns);
  size_t before_last = 0;
  for (size_t column = 0; column < columns; ++column) {
    right[column] = rows[0][column].starts_with('>');
    rows[0][column].erase(0, right[column] ? 1 : 0);
    for (size_t row = 1; row < rows.size(); ++row) {
      rows[row][column] = Printable(rows[row][column]);
      widths[column] = std::max(widths[column], Width(rows[row][column]));
    }
    if (widths[column] == 0) continue;
    widths[column] = std::max(widths[column], rows[0][column].size());
    if (column + 1 < columns) before_last += 2 + widths[column];
  }
  if (before_last > columns_) return List(rows);
  const bool below = widths.back() != 0 && !Fits(std::string(widths.back(), ' '), before_last + 2);
  for (const auto& row : rows) {
    std::string line;
    for (size_t column = 0; column < columns - (below ? 1 : 0); ++column) {
      if (widths[column] == 0) continue;
      const std::string padding(widths[column] - Width(row[column]), ' ');
      line += "  " + (right[column]          ? padding + row[column]
                      : column + 1 < columns ? row[column] + padding
                                             : Tail(row[column], before_last + 2));
    }
    const bool heading = &row == rows.data();
    out_ << Inked(Trimmed(line), heading ? Ink::kDim : Ink::kPlain) << '\n';
    if (below && !heading && !row.back().empty()) Verbatim(kIndent, Tail(row.back(), kIndent));
  }
  written_ = true;
}

// A table with no room for its columns: each cell follows its heading, and the last has a line.
void Page::List(const Rows& rows) {
  for (size_t row = 1; row < rows.size(); ++row) {
    std::string line;
    for (size_t column = 0; column + 1 < rows[0].size(); ++column) {
      if (rows[row][column].empty()) continue;
      const std::string& heading = rows[0][column];
      const std::string cell = (heading.empty() ? "" : heading + ": ") + rows[row][column];
      if (!line.empty() && Width(line) + Width(cell) + 2 > width_)
        Verbatim(0, std::exchange(line, "  "));
      line += "  " + cell;
    }
    Line(0, line, "");
    if (!rows[row].back().empty())
      Verbatim(kIndent, Tail(rows[0].back() + ": " + rows[row].back(), kIndent));
  }
}

void Page::Bars(size_t indent, const std::vector<BarRow>& rows, uint64_t whole, bool named) {
  size_t labels = 0;
  for (const BarRow& row : rows) labels = std::max(labels, Width(row.label));
  size_t used = indent + labels + 1 + kBytesWidth + 2;
  const bool beside = named && used + kBytesWidth + 1 + kBarWidth <= columns_;
  if (named && !beside) Verbatim(indent, "Of " + Bytes(whole) + ":");
  if (beside) used += kBytesWidth + 1;
  const size_t width = std::min(kBarWidth, Spare(columns_, used));
  for (const BarRow& row : rows) {
    const double share =
        static_cast<double>(row.bytes) / static_cast<double>(std::max<uint64_t>(whole, 1));
    std::string line = beside && &row == rows.data() ? Bytes(whole) : "";
    line.resize(beside ? kBytesWidth + 1 : 0, ' ');
    line += fmt::format("{:<{}} {:>{}}  {:<{}}", row.label, labels, Bytes(row.bytes), kBytesWidth,
                        Bar(share, width, row.free ? '.' : '#'), width);
    Line(indent, row.note.empty() ? Trimmed(line) : line, row.note);
  }
}

void Page::Glossary(const Terms& terms) {
  size_t widest = 0;
  for (const auto& [term, meaning] : terms) widest = std::max(widest, term.size());
  for (const auto& [term, meaning] : terms)
    Paragraph(fmt::format("  {:<{}}  ", term, widest), meaning);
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
