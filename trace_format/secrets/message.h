// An exception's message without what could be a credential. Its prose stays, and its values go:
//
//   cannot reach 'postgres://me:X@db' with key a8Fk29xQ     cannot reach '***' with key ***
#pragma once

#include "trace_format/secrets/words.h"

namespace gputrace::format::secrets {

// `Out` takes a string_view by <<.
template <typename Out>
class MessageMask {
 public:
  // With `quotes_names`, what is quoted is a key or an identifier, as in a KeyError.
  MessageMask(Out& out, bool quotes_names) : out_(out), quotes_names_(quotes_names) {}

  void Append(std::string_view text) {
    for (rest_ = text; !rest_.empty();) {
      out_ << TakeWhile(rest_, [](char c) { return IsOneOf(c, kSeparators); });
      if (rest_.empty()) return;
      if (rest_.starts_with("b'") || rest_.starts_with("b\"")) out_ << Take(rest_, 1);
      IsOneOf(rest_[0], "'\"`") ? AppendQuoted() : AppendWord();
    }
  }

 private:
  static constexpr std::string_view kSeparators = " \t\r\n()[]{}<>,;";
  static constexpr size_t kLongestSize = 15;

  void AppendQuoted() {
    const std::string_view quote = Take(rest_, 1);
    const std::string_view text = Take(rest_, rest_.find(quote));
    const bool harmless = IsKnownPhrase(text) || IsPlainPath(text) ||
                          (quotes_names_ && IsName(text) && CountDigits(text) <= 2);
    out_ << quote << (text.empty() || (harmless && !after_secret_) ? text : kMask);
    out_ << Take(rest_, 1);
    after_secret_ |= IsName(text) && NamesSecret(text);
  }

  void AppendWord() {
    std::string_view word = Take(rest_, rest_.find_first_of(kSeparators));
    const std::string_view stop = From(word, word.find_last_not_of(".:!?") + 1);
    word.remove_suffix(stop.size());
    if (const size_t equals = word.find('='); equals != kNowhere && IsName(Before(word, equals))) {
      after_secret_ |= NamesSecret(Before(word, equals));
      out_ << Take(word, equals + 1);
      if (!word.empty() && IsOneOf(word[0], "'\"`")) {
        rest_ = {word.data(), rest_.data() + rest_.size()};
        return;
      }
      out_ << (!after_secret_ && (IsNumber(word) || IsKnownPhrase(word)) ? word : kMask) << stop;
      return;
    }
    out_ << (IsHarmless(word) ? word : kMask) << stop;
    after_secret_ |= NamesSecret(word) || Lists(" login authentication basic ", word);
  }

  bool IsHarmless(std::string_view word) const {
    if (after_secret_) return CountDigits(word) == 0 && IsKnownPhrase(word);
    const bool size = CountDigits(word) == word.size() && word.size() <= kLongestSize &&
                      rest_.starts_with(" bytes");
    const auto prose = [](std::string_view part) {
      return IsSpelledOut(part) &&
             (CountDigits(part) == 0 || part.size() <= 4 || IsKnownWord(part));
    };
    return size || IsNumber(word) || IsPlainPath(word) || IsKnownPhrase(word) ||
           (CountDigits(word) <= 4 && AllPieces(word, "-_.'`", prose) && !word.ends_with('\''));
  }

  Out& out_;
  bool quotes_names_;
  std::string_view rest_;
  bool after_secret_ = false;  // A word has said that a credential follows.
};

}  // namespace gputrace::format::secrets
