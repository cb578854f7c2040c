// Command lines and variables with only what is known to be harmless. Masking what is already
// masked changes nothing.
//
//   torchrun --nproc-per-node 8 train.py --lr 3e-4 --config a.yaml --user X -pY db.name=Z
//   torchrun --nproc-per-node 8 train.py --lr 3e-4 --config a.yaml --user *** -p*** db.name=***
#pragma once

#include "trace_format/layout.h"
#include "trace_format/secrets/names.h"
#include "trace_format/secrets/source.h"

namespace gputrace::format::secrets {

// Whether a path exists. Only the job can tell: a reader has none, and goes by form alone.
using PathTest = bool (*)(std::string_view path);

// Takes a command's words in order, since each decides how the next is read. `Out` takes a
// string_view by <<.
template <typename Out>
class CommandMask {
 public:
  explicit CommandMask(Out& out, PathTest exists = nullptr) : out_(out), exists_(exists) {}

  // Each word ends with a NUL. One that does not was cut short, and cannot be judged.
  void AppendWords(std::string_view words) {
    for (bool first = true; !words.empty(); first = false) {
      const std::string_view word = Take(words, words.find('\0'));
      if (Take(words, 1).empty()) {
        out_ << kMask;
      } else if (first) {
        AppendFirst(word);
      } else {
        AppendArgument(word);
      }
      out_ << kTerminator;
    }
  }

  // Writes NAME=value and a NUL.
  void AppendVariable(std::string_view name, std::string_view value) {
    out_ << name << "=";
    if (name == "MASTER_ADDR" && IsName(value)) {
      out_ << value;
    } else if (Lists(" torchelastic_run_id master_addr pmix_namespace slurm_job_id ", name)) {
      AppendIdentity(value);
    } else {
      AppendSettings(value, name.ends_with("ALLOC_CONF"));
    }
    out_ << kTerminator;
  }

 private:
  static constexpr std::string_view kTerminator{"\0", 1};

  // What the word before says of this one.
  enum class Expect : uint8_t {
    kAnything,
    kPerhapsSecret,  // As after -p, which may also take a port or a path.
    kSecret,
    kModule,
    kPythonCode,
    kShellCode,
    kSetting,  // Of the interpreter, whose own options then go on.
  };
  // Whose options these are, until its script is named.
  enum class Runner : uint8_t { kNone, kPython, kLauncher, kShell, kEcho };

  bool Exists(std::string_view path) const { return exists_ != nullptr && exists_(path); }

  // A program that has set its title has all its words in the first.
  void AppendFirst(std::string_view word) {
    if (EndOfProgram(word) != word.size() && !Exists(word)) return AppendShellCode(word);
    out_ << word;
    NoteRunner(word);
  }

  void NoteRunner(std::string_view word) {
    std::string_view name = AfterLast(word, '/');
    if (name.starts_with("python") && IsName(name)) name = "python";
    if (name == "python") runner_ = Runner::kPython;
    if (Lists(" torchrun accelerate deepspeed ", name)) runner_ = Runner::kLauncher;
    if (Lists(" sh bash dash zsh ksh ash ", name)) runner_ = Runner::kShell;
    if (Lists(" echo printf ", name)) runner_ = Runner::kEcho;
  }

  void AppendArgument(std::string_view word) {
    Expect expect = expect_;
    expect_ = Expect::kAnything;
    if (runner_ == Runner::kEcho && expect == Expect::kAnything) expect = Expect::kPerhapsSecret;
    const bool code = word.find_first_of(" (;\n") != kNowhere;
    if (expect == Expect::kSecret) {
      out_ << kMask;
      if (word.starts_with('-') && NamesSecret(word)) expect_ = Expect::kSecret;
    } else if (word.starts_with('-') && !IsNumber(word)) {
      AppendOption(word, expect);
      if (expect == Expect::kShellCode) expect_ = expect;
    } else if (expect == Expect::kModule && IsName(word)) {
      out_ << word;
      runner_ = word.starts_with("torch.distributed.") ? Runner::kLauncher : Runner::kNone;
    } else if (expect == Expect::kPythonCode && code) {
      SourceMask(out_, Language::kPython).Append(word);
      runner_ = Runner::kNone;
    } else if (expect == Expect::kShellCode) {
      AppendShellCode(word);
      runner_ = Runner::kNone;
    } else {
      AppendOperand(word, expect);
    }
  }

  void AppendOperand(std::string_view word, Expect expect) {
    const std::string_view name = Before(word, word.find('='));
    const std::string_view value = From(word, name.size() + 1);
    // Base64 ends in signs too.
    const bool assigns = !value.empty() && !value.starts_with('=') &&
                         IsName(From(name, name.find_first_not_of('+')));
    if (assigns && expect != Expect::kPerhapsSecret) return AppendAssignment(name, value);
    AppendValue(word, expect);
    if (NamesSecret(word) || word == "login" || (word == "=" && expect == Expect::kPerhapsSecret))
      expect_ = Expect::kPerhapsSecret;
    if (runner_ == Runner::kEcho || expect == Expect::kSetting) return;
    if (runner_ != Runner::kLauncher || word.ends_with(".py")) runner_ = Runner::kNone;
    if (expect != Expect::kPerhapsSecret) NoteRunner(word);
  }

  void AppendAssignment(std::string_view name, std::string_view value) {
    out_ << name << "=";
    const Expect plain = name.ends_with("code") ? Expect::kPerhapsSecret : Expect::kAnything;
    AppendValue(value, NamesSecret(name) ? Expect::kSecret : plain);
  }

  void AppendOption(std::string_view word, Expect expect) {
    const std::string_view option = Before(word, word.find('='));
    const std::string_view name = From(option, option.starts_with("--") ? 2 : 1);
    if (option.starts_with("--") ? !IsLongName(name) : !IsShortName(name))
      return AppendJoined(word, expect);
    if (option.size() < word.size()) return AppendAssignment(option, From(word, option.size() + 1));
    out_ << word;
    expect_ = ExpectAfter(word, name);
  }

  static bool IsLongName(std::string_view name) {
    return name.empty() ||
           (IsName(name) && (IsLower(name[0]) || (name.size() > 1 && IsLower(name[1]))));
  }

  // These letters often stand for a password or a key.
  static bool MayTakeSecret(char letter) { return IsOneOf(letter, "pPakw"); }

  // Any longer, it could be one letter and its value.
  static bool IsShortName(std::string_view name) {
    constexpr size_t kMostLetters = 3;
    if (name.size() <= 1 || Lists(kLongOptions, name) || Lists(kSecretNames, name) ||
        Lists(" password passwd token secret ", name)) {
      return true;
    }
    return name.size() <= kMostLetters && !IsOneOf(name[0], "pP") &&
           std::ranges::all_of(name, IsLetter);
  }

  Expect ExpectAfter(std::string_view option, std::string_view name) const {
    const bool letters = !option.starts_with("--");
    if (runner_ == Runner::kShell && letters && Has(name, "c")) return Expect::kShellCode;
    if (runner_ == Runner::kShell && letters && name.ends_with('o')) return Expect::kSetting;
    if (runner_ == Runner::kLauncher && (option == "-m" || option == "--module"))
      return Expect::kModule;
    if (runner_ == Runner::kPython && letters) {
      if (name.ends_with('m')) return Expect::kModule;
      if (name.ends_with('c')) return Expect::kPythonCode;
      return name == "X" || name == "W" ? Expect::kSetting : Expect::kAnything;
    }
    const bool flag = Lists(" no use ask ", Before(name, name.find_first_of("-_")));
    if (NamesSecret(name)) return flag ? Expect::kPerhapsSecret : Expect::kSecret;
    const bool doubtful = name.ends_with("code") || (name.size() == 1 && MayTakeSecret(name[0]));
    return doubtful ? Expect::kPerhapsSecret : Expect::kAnything;
  }

  // As in -j8 and -pSECRET, or a secret that begins with a dash.
  void AppendJoined(std::string_view word, Expect expect) {
    if (!IsLetter(word[1]) || expect == Expect::kPerhapsSecret) {
      out_ << kMask;
    } else {
      out_ << Before(word, 2);
      AppendValue(From(word, 2), word[1] == 'p' ? Expect::kSecret : Expect::kPerhapsSecret);
    }
    // It may have been an option all the same, such as -storepass.
    if (NamesSecret(word)) expect_ = Expect::kPerhapsSecret;
  }

  static bool IsKnownValue(std::string_view value) {
    const auto known = [](std::string_view piece) {
      return IsNumber(piece) || IsKnownPhrase(piece) ||
             (piece.starts_with("python") && IsNumber(From(piece, 6)));
    };
    return !Has(value, " ") && AllPieces(value, ",:[]", known);
  }

  void AppendValue(std::string_view value, Expect expect) {
    constexpr size_t kTooShortForPin = 3;
    const bool harmless = expect == Expect::kPerhapsSecret
                              ? value.size() <= kTooShortForPin && IsNumber(value)
                              : IsKnownValue(value);
    if (expect != Expect::kSecret && Has(value, "://")) return AppendUrl(value);
    if (value.empty() ||
        (expect != Expect::kSecret && (harmless || IsPlainPath(value) || Exists(value)))) {
      out_ << value;
    } else if (expect != Expect::kSecret && LooksLikePath(value)) {
      AppendPath(value);
    } else {
      out_ << kMask;
    }
  }

  void AppendPath(std::string_view path) {
    for (std::string_view rest = path; !rest.empty(); out_ << Take(rest, 1)) {
      const std::string_view part = Take(rest, rest.find('/'));
      if (part.empty() || part == "~" || IsName(part) || Exists({path.data(), rest.data()})) {
        out_ << part;
      } else {
        out_ << kMask << ExtensionOf(part);
      }
    }
  }

  // Only the scheme and the host stay: hooks and signed links have their secret in what follows.
  void AppendUrl(std::string_view url) {
    constexpr size_t kLongestPort = 5;
    const std::string_view scheme = Take(url, url.find("://"));
    if (scheme.empty() || !AllPieces(scheme, "+:", IsName) ||
        std::ranges::any_of(scheme, IsUpper)) {
      out_ << kMask;
      return;
    }
    out_ << scheme << Take(url, 3);
    // A password can hold any sign, so where it ends is known only if no path or query has begun.
    const std::string_view user = Take(url, url.rfind('@') + 1);
    const std::string_view place = Take(url, url.find_first_of("/?#"));
    const std::string_view host = Before(place, place.find(':'));
    const std::string_view port = From(place, host.size() + 1);
    const bool plain = user.find_first_of("/?#") == kNowhere && (place.empty() || IsName(host)) &&
                       port.size() <= kLongestPort && CountDigits(port) == port.size();
    if (!plain) {
      out_ << kMask;
      return;
    }
    out_ << (user.empty() ? "" : "***@") << place << Take(url, 1) << (url.empty() ? "" : kMask);
  }

  static std::string_view TakeShellWord(std::string_view& code) {
    char quote = '\0';
    size_t at = 0;
    for (; at < code.size() && (quote != '\0' || !IsOneOf(code[at], " \t\r\n;&|<>")); ++at) {
      if (code[at] == '\\' && quote != '\'') {
        ++at;
      } else if (quote == '\0' ? IsOneOf(code[at], "\"'") : code[at] == quote) {
        quote = quote == '\0' ? code[at] : '\0';
      }
    }
    return Take(code, at);
  }

  // Each simple command is masked as a command line is.
  void AppendShellCode(std::string_view code) {
    CommandMask command(out_, exists_);
    for (bool first = true; !code.empty();) {
      const std::string_view signs =
          TakeWhile(code, [](char c) { return IsOneOf(c, " \t\r\n;&|<>"); });
      out_ << signs;
      if (signs.find_first_of(";&|\n") != kNowhere && signs.find_first_of("<>") == kNowhere) {
        first = true;
        command.expect_ = Expect::kAnything;
        command.runner_ = Runner::kNone;
      }
      const std::string_view word =
          code.starts_with('#') ? Take(code, code.find('\n')) : TakeShellWord(code);
      // Past these, it takes a shell to tell commands from data.
      const bool nests = Has(word, "$(") || Has(word, "`") || Has(word, "=(") || Has(word, "$'");
      if (nests || Has(signs, "<<")) {
        out_ << kMask;
        return;
      }
      if (!word.empty()) command.AppendShellWord(word, first);
      first = first && (Has(word, "=") || Lists(" exec then do else if while ", word));
    }
  }

  void AppendShellWord(std::string_view word, bool first) {
    const std::string_view quote = Before(word, 1);
    const bool quoted = IsOneOf(word[0], "\"'") && word.find(quote, 1) == word.size() - 1;
    const std::string_view text = quoted ? Before(From(word, 1), word.size() - 2) : word;
    const bool variable = quote != "'" && text.starts_with('$') && expect_ != Expect::kSecret &&
                          (text.size() == 2 || (IsName(From(text, 1)) && IsUpper(text[1])));
    if (word == "\\\n" || variable) {
      out_ << word;
      if (variable) expect_ = Expect::kAnything;
    } else if (first && IsName(word) && std::ranges::none_of(word, IsUpper)) {
      out_ << word;
      NoteRunner(word);
    } else if (quoted && !Has(text, "\\")) {
      out_ << quote;
      AppendArgument(text);
      out_ << quote;
    } else {
      if (expect_ == Expect::kPythonCode || expect_ == Expect::kShellCode)
        expect_ = Expect::kSecret;
      AppendArgument(word);
    }
  }

  // Ranks are told apart by these, so a masked one keeps 16 bits of its checksum: enough for that,
  // and too few to confirm a guess.
  void AppendIdentity(std::string_view value) {
    constexpr size_t kDigits = 4;
    const bool masked = value.size() == kMask.size() + kDigits && value.starts_with(kMask) &&
                        From(value, kMask.size()).find_first_not_of("0123456789abcdef") == kNowhere;
    if (masked || IsKnownValue(value)) {
      out_ << value;
    } else {
      Text<kDigits + 1> digits;
      out_ << kMask
           << digits.Number(Checksum(value.data(), value.size()) >> 48, 16, kDigits).view();
    }
  }

  static bool IsDeviceId(std::string_view text) {
    return (text.starts_with("GPU-") || text.starts_with("MIG-")) &&
           From(text, 4).find_first_not_of("0123456789abcdef-/GPU") == kNowhere;
  }

  // A list of numbers, paths or devices, or if it `has_keys`, of key:value.
  void AppendSettings(std::string_view list, bool has_keys) {
    constexpr std::string_view kSeparators = ",:;[] ";
    for (Expect expect = Expect::kAnything; !list.empty(); out_ << Take(list, 1)) {
      const std::string_view piece = Take(list, list.find_first_of(kSeparators));
      const bool key = has_keys && list.starts_with(':') && IsName(piece) &&
                       (Has(piece, "_") || piece == "backend");
      if (key || IsDeviceId(piece)) {
        out_ << piece;
      } else {
        AppendValue(piece, expect);
      }
      if (!piece.empty()) expect = NamesSecret(piece) ? Expect::kSecret : Expect::kAnything;
    }
  }

  Out& out_;
  PathTest exists_;
  Expect expect_ = Expect::kAnything;
  Runner runner_ = Runner::kNone;
};

}  // namespace gputrace::format::secrets
