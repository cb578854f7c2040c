// Source code without what could be a credential: comments are left out, and string literals are
// masked unless they are plainly harmless. Line breaks stay where they were.
//
//   db = connect("postgres://me:X@db", mode="r")  # or Y     db = connect("***", mode="r")
#pragma once

#include "trace_format/secrets/words.h"
#include "trace_format/text.h"

namespace gputrace::format::secrets {

enum class Language : uint8_t { kPython, kC };

inline Language LanguageOf(std::string_view file) {
  const bool c = Lists(" c cc cpp cxx c++ cu cuh h hh hpp hxx hip inc inl ipp tcc rs go ",
                       AfterLast(file, '.'));
  return c ? Language::kC : Language::kPython;
}

// `Out` takes a string_view by <<.
template <typename Out>
class SourceMask {
 public:
  SourceMask(Out& out, Language language) : out_(out), python_(language == Language::kPython) {}

  // `text` begins outside any literal or comment, as a file does.
  void Append(std::string_view text) {
    for (rest_ = text; !rest_.empty();) {
      if (rest_.starts_with(python_ ? "#" : "//")) {
        Take(rest_, rest_.find('\n'));
      } else if (!python_ && rest_.starts_with("/*")) {
        AppendLineBreaks(Take(rest_, std::min(rest_.find("*/", 2), rest_.size()) + 2), "");
      } else if (IsQuote(rest_[0])) {
        AppendLiteral({});
      } else if (InWord(rest_[0])) {
        AppendWord();
      } else {
        AppendSign();
      }
    }
  }

  // For a line by itself, which may begin inside a literal or a comment that it then closes.
  void AppendLine(std::string_view line) {
    const size_t at = python_ ? std::min(line.find(R"(""")"), line.find("'''")) : line.find("*/");
    if (at != kNowhere && !python_ && line.find("/*") > at) Take(line, at + 2);
    if (at != kNowhere && python_ && !OpensLiteral(Before(line, at), From(line, at + 3))) {
      out_ << (Take(line, at).empty() ? "" : kMask);
      out_ << Take(line, 3);
    }
    Append(line);
  }

 private:
  static constexpr size_t kLongestKept = 120;

  static bool InWord(char c) { return IsLetter(c) || IsDigit(c) || c == '_'; }
  bool IsQuote(char c) const { return c == '"' || c == '\'' || (c == '`' && !python_); }

  static bool OpensLiteral(std::string_view before, std::string_view after) {
    before = Before(before, before.find_last_not_of("rRbBfF") + 1);
    const bool leads = before.empty() || IsOneOf(before.back(), "([{=") || before.ends_with("= ") ||
                       before.ends_with(", ") || before.ends_with("return ");
    return leads && (after.empty() || !IsOneOf(after[0], ")],."));
  }

  void AppendSign() {
    const std::string_view sign = Take(rest_, 1);
    out_ << sign;
    if (IsOneOf(sign[0], " \t\r")) return;
    subscript_ = sign == "[" && (InWord(last_) || IsOneOf(last_, ")]"));
    last_ = sign[0];
    if (IsOneOf(last_, ",;)\n")) name_ = {};
  }

  void AppendWord() {
    // The longest sizes have 13 digits, and no name that a person types has a run like a token's.
    constexpr size_t kLongestNumber = 13;
    constexpr size_t kShortestToken = 20;
    constexpr size_t kDigitsOfToken = 4;
    const bool number = IsDigit(rest_[0]);
    const std::string_view word =
        TakeWhile(rest_, [&](char c) { return InWord(c) || (number && !python_ && c == '\''); });
    const bool prefix = Lists(" r b f t u rb br rf fr rt tr l u8 lr ur u8r ", word);
    if (prefix && !rest_.empty() && IsQuote(rest_[0])) return AppendLiteral(word);
    const bool token = !AllPieces(word, "_", [](std::string_view part) {
      return part.size() < kShortestToken || CountDigits(part) < kDigitsOfToken;
    });
    const bool secret_number =
        number && ((CountDigits(word) > kLongestNumber && !word.starts_with("0x")) ||
                   (word.size() > 2 && IsOneOf(last_, "=:(") && NamesSecret(name_)));
    out_ << (token || secret_number ? kMask : word);
    // In `pin: int = 1234` the name is not the type.
    if (last_ != ':' || !NamesSecret(name_)) name_ = word;
    last_ = word.back();
  }

  // Where the text of a literal ends. In an f-string's braces, quotes begin literals of their own.
  size_t EndOfLiteral(std::string_view quote, bool formatted) const {
    const bool spans_lines = quote.size() == 3 || quote == "`";
    size_t braces = 0;
    for (size_t at = 0; at < rest_.size(); ++at) {
      const std::string_view here = From(rest_, at);
      if (braces == 0 && (here.starts_with(quote) || (here[0] == '\n' && !spans_lines))) return at;
      if (here[0] == '\\' && !here.starts_with("\\{")) {
        at += here.starts_with("\\\r\n") ? 2 : 1;
      } else if (formatted && braces == 0 && here.starts_with("{{")) {
        ++at;
      } else if (formatted && here[0] == '{') {
        ++braces;
      } else if (braces > 0 && here[0] == '}') {
        --braces;
      } else if (braces > 0 && IsQuote(here[0]) && !IsOneOf(rest_[at - 1], ":")) {
        const std::array<char, 2> ends = {here[0], '\n'};
        const size_t end = here.find_first_of({ends.data(), ends.size()}, 1);
        if (end != kNowhere && here[end] != '\n') at += end;
      }
    }
    return rest_.size();
  }

  // C++'s R"tag(text)tag". The tags count as text.
  size_t EndOfRawLiteral() const {
    constexpr size_t kLongestTag = 16;
    Text<kLongestTag + 3> end;
    end << ")" << Before(rest_, std::min(rest_.find('('), kLongestTag)) << "\"";
    const size_t at = rest_.find(end.view());
    return at == kNowhere ? rest_.size() : at + end.size() - 1;
  }

  void AppendLiteral(std::string_view prefix) {
    const bool triple = python_ && (rest_.starts_with(R"(""")") || rest_.starts_with("'''"));
    const std::string_view quote = Take(rest_, triple ? 3 : 1);
    const bool formatted = python_ && prefix.find_first_of("fFtT") != kNowhere;
    const bool raw = !python_ && prefix.ends_with('R');
    const std::string_view text =
        Take(rest_, raw ? EndOfRawLiteral() : EndOfLiteral(quote, formatted));
    const bool closed = rest_.starts_with(quote);
    if (closed) Take(rest_, quote.size());
    out_ << prefix << quote;
    if (closed && IsHarmless(text, formatted)) {
      out_ << text;
    } else {
      out_ << (text.empty() || text[0] == '\n' ? "" : kMask);
      AppendLineBreaks(text, kMask);
    }
    if (closed) out_ << quote;
    name_ = IsName(text) ? text : std::string_view();
    last_ = quote[0];
    subscript_ = false;
  }

  void AppendLineBreaks(std::string_view text, std::string_view each_line) {
    for (auto count = std::ranges::count(text, '\n'); count > 0; --count) out_ << "\n" << each_line;
  }

  // As in row["label"], {"label": 1} and getenv("HF_TOKEN").
  bool StandsAsKey() const {
    return (subscript_ && rest_.starts_with(']')) ||
           (python_ && IsOneOf(last_, "{,\n") && rest_.starts_with(':')) ||
           (last_ == '(' && Lists(" get getenv ", name_));
  }

  bool IsHarmless(std::string_view text, bool formatted) const {
    constexpr size_t kTooShortForSecret = 3;
    if (text.size() > kLongestKept || Has(text, "\n")) return false;
    const bool one_case = std::ranges::none_of(text, IsUpper) || Has(text, "_");
    if (text.empty() || (StandsAsKey() && IsName(text) && one_case)) return true;
    if (NamesSecret(name_)) return false;
    if (text.size() <= kTooShortForSecret || text == "127.0.0.1") return true;
    Text<kLongestKept + 1> plain;
    while (!text.empty()) {
      const size_t size = SizeOfPlaceholder(text, formatted);
      plain << (size != 0 ? "_" : Before(text, 1));
      Take(text, std::max<size_t>(size, 1));
    }
    return IsPlainPath(plain.view()) || IsKnownPhrase(plain.view());
  }

  // Of the {code}, {} or %d that `text` begins with, or 0.
  static size_t SizeOfPlaceholder(std::string_view text, bool formatted) {
    constexpr size_t kLongestConversion = 5;
    if (text.starts_with('%')) {
      const size_t last = text.find_first_not_of("0123456789.lz", 1);
      return last < kLongestConversion && IsOneOf(text[last], "sdiufgxp") ? last + 1 : 0;
    }
    if (!formatted) return text.starts_with("{}") ? 2 : 0;
    if (!text.starts_with('{')) return 0;
    const size_t end = text.find_first_of("{}\"'#", 1);
    const bool code = end != kNowhere && text[end] == '}' && CountDigits(Before(text, end)) <= 4;
    return code ? end + 1 : 0;
  }

  Out& out_;
  bool python_;
  std::string_view rest_;
  // What came before on this line: the last word or literal, and the last character but blanks.
  std::string_view name_;
  char last_ = '\n';
  bool subscript_ = false;
};

}  // namespace gputrace::format::secrets
