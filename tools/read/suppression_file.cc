#include "tools/read/suppression_file.h"

#include <iconv.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "spdlog/fmt/fmt.h"
#include "tools/read/setting.h"

namespace gputrace {
namespace {

using Field = SuppressionRule::Field;

constexpr const char* kVariable = "GPUTRACE_SUPPRESSIONS";
constexpr size_t kLargest = 1 << 20;
constexpr size_t kLongestQuote = 60;

absl::StatusOr<std::string> ContentsOf(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(fopen(path.c_str(), "rbe"), fclose);
  std::string bytes(kLargest + 1, '\0');
  if (file != nullptr) bytes.resize(fread(bytes.data(), 1, bytes.size(), file.get()));
  if (file == nullptr || ferror(file.get()) != 0)
    return absl::UnavailableError(std::strerror(errno));
  if (bytes.size() > kLargest) return absl::InvalidArgumentError("it is larger than 1 MiB");
  return bytes;
}

std::optional<std::string> Decode(std::string bytes, const char* encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) return std::nullopt;
  std::string text(bytes.size() * 3, '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  text.resize(text.size() - out_left);
  return in_left == 0 ? std::optional(text) : std::nullopt;
}

absl::StatusOr<std::string> TextOf(const std::string& path) {
  const auto bytes = ContentsOf(path);
  if (!bytes.ok()) return bytes.status();
  const bool wide = bytes->starts_with("\xff\xfe") || bytes->starts_with("\xfe\xff");
  auto text = Decode(*bytes, wide ? "UTF-16" : "UTF-8");
  if (!text && !wide) text = Decode(*bytes, "WINDOWS-1252");
  if (!text || text->find('\0') != std::string::npos)
    return absl::InvalidArgumentError("it is not text; save it as UTF-8");
  // Byte-order marks and spaces of no width, other spaces, a full-width colon and curly quotes.
  return absl::StrReplaceAll(*text, {{"\r\n", "\n"},
                                     {"\r", "\n"},
                                     {"\ufeff", ""},
                                     {"\u200b", ""},
                                     {"\x1a", ""},
                                     {"\u00a0", " "},
                                     {"\u202f", " "},
                                     {"\u3000", " "},
                                     {"\uff1a", ":"},
                                     {"\u2018", "'"},
                                     {"\u2019", "'"},
                                     {"\u201c", "\""},
                                     {"\u201d", "\""}});
}

bool IsQuote(char c) { return c == '"' || c == '\'' || c == '`'; }

// C++ numbers its lambdas with it, as in {lambda()#2}.
size_t CommentIn(const std::string& text) {
  size_t at = text.find('#');
  while (at != std::string::npos && at != 0 && text[at - 1] == ')') at = text.find('#', at + 1);
  return at;
}

// Takes the quotes and the comment off.
absl::StatusOr<std::string> ValueOf(std::string text) {
  absl::StripAsciiWhitespace(&text);
  if (text.empty() || !IsQuote(text[0])) {
    text = text.substr(0, CommentIn(text));
    absl::StripAsciiWhitespace(&text);
    return text;
  }
  const size_t end = text.find(text[0], 1);
  if (end == std::string::npos) return absl::InvalidArgumentError("its quote is not closed");
  const size_t rest = text.find_first_not_of(" \t", end + 1);
  if (rest != std::string::npos && text[rest] != '#')
    return absl::InvalidArgumentError("something follows the closing quote");
  return text.substr(1, end - 1);
}

absl::StatusOr<SuppressionRule> Parse(const std::string& line) {
  static const std::map<std::string, Field> kFields = {
      {"library", Field::kLibrary}, {"function", Field::kFunction}, {"file", Field::kFile}};
  const size_t colon = line.find(':');
  std::string key = absl::AsciiStrToLower(line.substr(0, colon));
  absl::StripAsciiWhitespace(&key);
  if (colon == std::string::npos || !kFields.contains(key))
    return absl::InvalidArgumentError("a rule starts with `library:`, `function:` or `file:`");
  const auto value = ValueOf(line.substr(colon + 1));
  if (!value.ok()) return value.status();
  SuppressionRule rule = {.field = kFields.at(key), .pattern = *value, .text = key + ": " + *value};
  const size_t last = rule.pattern.rfind(':');
  if (rule.field == Field::kFile && last != std::string::npos) {
    if (!absl::SimpleAtoi(rule.pattern.substr(last + 1), &rule.line) || rule.line == 0)
      return absl::InvalidArgumentError("only a line number may follow the file's name");
    rule.pattern.resize(last);
  }
  if (rule.pattern.starts_with("./")) rule.pattern.erase(0, 2);
  if (rule.pattern.empty()) return absl::InvalidArgumentError("the pattern is missing");
  if (rule.field != Field::kFunction && rule.pattern.ends_with('/')) rule.pattern += '*';
  return rule;
}

}  // namespace

absl::StatusOr<std::vector<SuppressionRule>> ReadSuppressions(std::vector<std::string> paths) {
  const size_t given = paths.size();
  for (const auto path : absl::StrSplit(Setting(kVariable), ':', absl::SkipEmpty()))
    paths.emplace_back(path);
  std::vector<SuppressionRule> rules;
  std::set<std::string> seen;
  for (size_t i = 0; i < paths.size(); ++i) {
    const auto text = TextOf(paths[i]);
    if (!text.ok()) {
      return absl::InvalidArgumentError(
          fmt::format("cannot read the suppressions in {}{}: {}.", paths[i],
                      i < given ? "" : fmt::format(" (from {})", kVariable),
                      std::string(text.status().message())));
    }
    uint64_t number = 0;
    for (std::string line : std::vector<std::string>(absl::StrSplit(*text, '\n'))) {
      ++number;
      absl::StripAsciiWhitespace(&line);
      if (line.empty() || line[0] == '#') continue;
      auto rule = Parse(line);
      if (!rule.ok()) {
        return absl::InvalidArgumentError(
            fmt::format("{}:{}: \"{}{}\" is not a suppression: {}.", paths[i], number,
                        line.substr(0, kLongestQuote), line.size() > kLongestQuote ? "..." : "",
                        std::string(rule.status().message())));
      }
      rule->source = paths[i];
      rule->source_line = number;
      if (seen.insert(rule->text).second) rules.push_back(*std::move(rule));
    }
  }
  return rules;
}

}  // namespace gputrace
