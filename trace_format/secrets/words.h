// Which words are known to be harmless. Nothing tells a password from any other word, so these say
// what may be kept, and all else is masked. The library uses them too: they allocate nothing, and
// avoid what could throw, such as substr.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "trace_format/secrets/vocabulary.h"

namespace gputrace::format::secrets {

inline constexpr std::string_view kMask = "***";
inline constexpr std::string_view kBlanks = " \t\r\n";
inline constexpr size_t kNowhere = std::string_view::npos;

// An `Out` for a std::string.
template <typename String>
struct Appender {
  Appender& operator<<(std::string_view more) {
    text += more;
    return *this;
  }
  String& text;
};
template <typename String>
Appender(String&) -> Appender<String>;

constexpr bool IsDigit(char c) { return c >= '0' && c <= '9'; }
constexpr bool IsUpper(char c) { return c >= 'A' && c <= 'Z'; }
// Letters outside ASCII count as these.
constexpr bool IsLower(char c) { return (c >= 'a' && c <= 'z') || static_cast<uint8_t>(c) >= 0x80; }
constexpr bool IsLetter(char c) { return IsLower(c) || IsUpper(c); }
constexpr bool IsOneOf(char c, std::string_view set) { return set.find(c) != kNowhere; }
constexpr char ToLower(char c) { return IsUpper(c) ? static_cast<char>(c | 0x20) : c; }
constexpr bool Has(std::string_view text, std::string_view part) {
  return text.find(part) != kNowhere;
}

constexpr std::string_view Before(std::string_view text, size_t at) {
  return {text.data(), std::min(at, text.size())};
}
constexpr std::string_view From(std::string_view text, size_t at) {
  text.remove_prefix(std::min(at, text.size()));
  return text;
}
constexpr std::string_view Take(std::string_view& text, size_t size) {
  const std::string_view head = Before(text, size);
  text.remove_prefix(head.size());
  return head;
}
constexpr std::string_view TakeWhile(std::string_view& text, auto belongs) {
  return Take(text, std::ranges::find_if_not(text, belongs) - text.begin());
}
// All of it if there is no such character.
constexpr std::string_view AfterLast(std::string_view text, char c) {
  return From(text, text.rfind(c) + 1);
}

// Empty pieces are passed over.
constexpr bool AllPieces(std::string_view text, std::string_view separators, auto holds) {
  for (; !text.empty(); Take(text, 1)) {
    const std::string_view piece = Take(text, text.find_first_of(separators));
    if (!piece.empty() && !holds(piece)) return false;
  }
  return true;
}

inline size_t CountDigits(std::string_view text) { return std::ranges::count_if(text, IsDigit); }

// Whether one of vocabulary.h's lists has the word, in any case.
inline bool Lists(std::string_view list, std::string_view word) {
  std::array<char, 32> spaced = {' '};
  if (word.empty() || word.size() + 2 > spaced.size() || Has(word, " ")) return false;
  *std::ranges::transform(word, spaced.begin() + 1, ToLower).out = ' ';
  return Has(list, {spaced.data(), word.size() + 2});
}

inline bool IsKnownWord(std::string_view word) {
  return Lists(kKnownWords, word) ||
         (word.ends_with('s') && Lists(kKnownWords, Before(word, word.size() - 1)));
}

// As in 8, -1, 3e-4, 512MiB, 224x224 and 10.0.0.1.
inline bool IsNumber(std::string_view text) {
  // A date or a job's id has so many, apart from zeros at either end. Account numbers have more.
  constexpr size_t kMostDigits = 8;
  constexpr size_t kLongest = 20;
  if (text.size() > kLongest) return false;
  if (text.starts_with('-') || text.starts_with('+')) Take(text, 1);
  if (text.starts_with('.')) Take(text, 1);
  const bool dotted = std::ranges::count(text, '.') > 1;
  for (size_t significant = 0;;) {
    std::string_view digits = TakeWhile(text, IsDigit);
    if (digits.empty()) return false;
    TakeWhile(digits, [](char c) { return c == '0'; });
    significant = (dotted ? 0 : significant) + digits.find_last_not_of('0') + 1;
    if (significant > kMostDigits) return false;
    if (text.size() < 2 || !IsOneOf(text[0], ".eEx_") || IsLetter(text[1])) break;
    const bool exponent = IsOneOf(Take(text, 1)[0], "eE");
    if (exponent && IsOneOf(text[0], "+-")) Take(text, 1);
  }
  return text.empty() || Lists(kUnits, text);
}

// Whether a person could have made up this run of letters and digits, as in "resnet50" or
// "numWorkers". Generated tokens mix cases and digits freely.
inline bool IsSpelledOut(std::string_view part) {
  constexpr size_t kTooShortToTell = 4;
  constexpr size_t kLongest = 24;
  constexpr size_t kMostDigits = 4;
  constexpr size_t kMostConsonants = 5;
  if (!std::ranges::all_of(part, [](char c) { return IsLetter(c) || IsDigit(c); })) return false;
  if (part.size() <= kTooShortToTell) return true;
  if (CountDigits(part) == part.size()) return IsNumber(part);
  if (part.size() > kLongest || CountDigits(part) > kMostDigits) return false;
  const bool capitals = std::ranges::none_of(part, IsLower);
  size_t numbers = 0;
  size_t consonants = 0;
  for (size_t at = 0; at < part.size(); ++at) {
    const char c = ToLower(part[at]);
    if (IsDigit(c) && (at == 0 || !IsDigit(part[at - 1]))) ++numbers;
    consonants = c >= 'a' && c <= 'z' && !IsOneOf(c, "aeiouy") ? consonants + 1 : 0;
    const bool begins_word = at + 2 < part.size() && IsLower(part[at + 1]) && IsLower(part[at + 2]);
    if (numbers > 1 || consonants > kMostConsonants) return false;
    if (IsUpper(part[at]) && !capitals && !begins_word) return false;
  }
  return true;
}

// Good enough where only a name can stand: of an option, a variable, a file or a key.
inline bool IsName(std::string_view text) {
  constexpr size_t kLongest = 80;
  return !text.empty() && text.size() <= kLongest && AllPieces(text, "-_.", IsSpelledOut);
}

// Whether the name says that its value is a credential, which is then masked whatever it looks
// like. The last word decides, so that --max-tokens and --pin-memory keep their values.
inline bool NamesSecret(std::string_view name) {
  bool secret = false;
  bool surely = false;
  while (!name.empty()) {
    TakeWhile(name, [](char c) { return !IsLetter(c); });
    const char* const start = name.data();
    TakeWhile(name, IsUpper);
    TakeWhile(name, IsLower);
    const std::string_view word(start, name.data());
    if (word.empty() || Lists(" code value number num str string hash ", word)) continue;
    const auto ends_in = [&](std::string_view ending) {
      return word.size() >= ending.size() &&
             std::ranges::equal(From(word, word.size() - ending.size()), ending, {}, ToLower);
    };
    surely = (surely || ends_in("password") || ends_in("passwd") || ends_in("secret")) &&
             !Lists(" file path dir stdin ", word);
    secret = surely || ends_in("token") || ends_in("key") || ends_in("pass") || ends_in("pwd") ||
             Lists(kSecretNames, word);
  }
  return secret;
}

// The known ending of a file's name, with its dot and any version after it, or empty.
inline std::string_view ExtensionOf(std::string_view path) {
  const std::string_view name = AfterLast(path, '/');
  const size_t dot = Before(name, name.find_last_not_of(".0123456789") + 1).rfind('.');
  if (dot == kNowhere) return {};
  const std::string_view ending = From(name, dot + 1);
  const bool known = Lists(kExtensions, Before(ending, ending.find('.'))) && ending.size() <= 12;
  return known ? From(name, dot) : std::string_view();
}

// Whether it is a path by its form alone. Its parts can still be anything.
inline bool LooksLikePath(std::string_view text) {
  if (text.find_first_of(" \t\r\n:=@?&\"'") != kNowhere) return false;
  if (text == "." || text == ".." || text == "/" || !ExtensionOf(text).empty()) return true;
  if (text.starts_with("./") || text.starts_with("../") || text.starts_with("~/")) return true;
  if (!text.starts_with('/')) return false;
  const std::string_view root = Before(From(text, 1), From(text, 1).find('/'));
  return Lists(kRootFolders, root) || (root.size() + 1 < text.size() && IsName(root));
}

inline bool IsPlainPath(std::string_view text) {
  return LooksLikePath(text) &&
         AllPieces(text, "/", [](std::string_view part) { return part == "~" || IsName(part); });
}

// As in "learning_rate", "cuda:0", "bf16" and "0,1".
inline bool IsKnownPhrase(std::string_view text) {
  constexpr size_t kMostDigits = 4;  // In all, and with something between or beside them.
  if (CountDigits(text) > (CountDigits(text) == text.size() ? kMostDigits - 1 : kMostDigits))
    return false;
  return AllPieces(text, " _-./:,=#\\", [](std::string_view piece) {
    return piece.size() == 1 || CountDigits(piece) == piece.size() || IsKnownWord(piece);
  });
}

}  // namespace gputrace::format::secrets
