#include "tools/read/masking.h"

#include <algorithm>
#include <set>
#include <span>
#include <vector>

#include "trace_format/decoder.h"
#include "trace_format/secrets/command.h"

namespace gputrace {
namespace {

namespace secrets = format::secrets;

// Begins no segment, and is no hole.
constexpr char kUnreadable = '\xff';

bool NeedsSearch(std::string_view records) {
  if (secrets::Has(records, "://")) return true;
  for (format::Framed record; TakeFramed(records, record);) {
    if (record.code == format::Process::kType || record.code == format::Exec::kType) return true;
  }
  return !records.empty();
}

std::string FieldsOf(const format::Process& record) {
  format::CodingState state;
  std::string bytes(format::MaxEncodedSize(record), '\0');
  format::FieldEncoder fields(bytes.data(), state);
  format::Process::Fields(record, fields);
  bytes.resize(fields.end() - bytes.data());
  return bytes;
}

// Masks can be longer than what they replace. No report needs `executable`, so that gives way
// first.
std::string FieldsWithin(size_t size, format::Process record) {
  for (std::string_view* field : {&record.executable, &record.arguments, &record.environment}) {
    const size_t needed = FieldsOf(record).size();
    if (needed > size) field->remove_suffix(std::min(field->size(), needed - size));
  }
  std::string bytes = FieldsOf(record);
  bytes.resize(size);
  return bytes;
}

// Changes the records of one segment, once all have been read: later names are coded against
// earlier ones.
class SegmentEdits {
 public:
  explicit SegmentEdits(std::span<char> records) : records_(records) {
    format::Decoder decoder({records.data(), records.size()}, 0);
    size_t sound = 0;
    while (decoder.Next()) {
      decoder.Visit([&]<typename Record>(const Record& record) {
        if constexpr (MayHoldSecret<Record>) Note(record, decoder.fields());
      });
      if (!decoder.damaged()) sound = records.size() - decoder.unread();
    }
    std::ranges::fill(records.subspan(sound), '\0');
    // Whether that one failed is told in another segment.
    if (decoder.type() == format::Exec::kType && !programs_.empty())
      failed_.insert(programs_.back().first);
    for (const auto& [path, stored] : programs_) {
      if (failed_.contains(path)) Star(stored, secrets::EndOfProgram(path), path.size());
    }
    for (const auto& [at, bytes] : edits_) std::ranges::copy(bytes, records.data() + at);
  }

 private:
  // Of a name, a record has only what follows the `shared` bytes.
  struct StoredName {
    size_t shared = 0;
    std::string_view rest;
  };

  template <typename Record>
  static StoredName NameIn(std::string_view fields) {
    StoredName name;
    const Record layout;
    bool found = false;
    Record::Fields(layout, [&]<typename Field>(const char*, const Field&) {
      uint64_t number = 0;
      if (found || !format::TakeVarint(fields, number)) return;
      // Only numbers come before a name.
      found = std::is_same_v<Field, format::Name>;
      uint64_t size = 0;
      if (found && number != 0 && format::TakeVarint(fields, size))
        name = {number - 1, fields.substr(0, size)};
    });
    return name;
  }

  void Star(const StoredName& name, size_t from, size_t to) {
    from = std::max(from, name.shared);
    if (from >= to) return;
    edits_.emplace_back(name.rest.data() - records_.data() + from - name.shared,
                        std::string(to - from, '*'));
  }

  void Note(const format::Process& record, std::string_view fields) {
    format::Process masked = mask_(record);
    if (masked.arguments == record.arguments && masked.environment == record.environment) return;
    edits_.emplace_back(fields.data() - records_.data(), FieldsWithin(fields.size(), masked));
  }

  // A path that could be run is no command line, and the names of its neighbours may share it.
  void Note(const format::Exec& record, std::string_view fields) {
    if (record.masked != 0) return;
    programs_.emplace_back(record.path.text, NameIn<format::Exec>(fields));
    if (record.error != 0) failed_.emplace(record.path.text);
  }

  template <typename Record>
  void Note(const Record& record, std::string_view fields) {
    const std::string_view name = record.name.text;
    secrets::SplitAtUrls(name, [&](std::string_view piece, bool url) {
      const size_t from = piece.data() - name.data();
      if (url) Star(NameIn<Record>(fields), from, from + piece.size());
    });
  }

  std::span<char> records_;
  RecordMask mask_;
  std::vector<std::pair<std::string, StoredName>> programs_;
  std::set<std::string> failed_;
  std::vector<std::pair<size_t, std::string>> edits_;
};

}  // namespace

format::Process RecordMask::operator()(format::Process record) {
  if (record.masked != 0) return record;
  text_.clear();
  environment_.clear();
  secrets::Appender arguments{text_};
  secrets::CommandMask(arguments).AppendWords(record.arguments);
  secrets::Appender variables{environment_};
  for (std::string_view rest = record.environment; !rest.empty(); secrets::Take(rest, 1)) {
    std::string_view value = secrets::Take(rest, rest.find('\0'));
    const std::string_view name = secrets::Take(value, value.find('='));
    if (!value.empty()) secrets::CommandMask(variables).AppendVariable(name, value.substr(1));
  }
  record.arguments = text_;
  record.environment = environment_;
  return record;
}

format::Exec RecordMask::operator()(format::Exec record) {
  if (record.masked != 0) return record;
  text_.clear();
  secrets::Appender out{text_};
  secrets::AppendProgram(out, record.path.text);
  record.path.text = text_;
  return record;
}

std::string_view RecordMask::WithoutUrls(std::string_view name) {
  if (!secrets::Has(name, "://")) return name;
  text_.clear();
  secrets::Appender out{text_};
  secrets::AppendWithoutUrls(out, name);
  return text_;
}

void MaskInPlace(Piece& piece) {
  if (!piece.segment) return (void)std::ranges::fill(piece.bytes, kUnreadable);
  format::SegmentHeader& header = *piece.segment;
  const std::span<char> room = std::span(piece.bytes).subspan(sizeof header);
  const std::span<char> records = room.first(std::min<size_t>(header.committed, room.size()));
  const auto sum = [&] { return format::Checksum(records.data(), records.size()); };
  const bool sealed = header.seal != 0 && records.size() == header.committed;
  if (header.committed > header.size - sizeof header || (sealed && header.seal != sum()))
    return (void)std::ranges::fill(records, kUnreadable);
  if (!NeedsSearch({records.data(), records.size()})) return;
  const SegmentEdits edits(records);
  if (sealed) header.seal = sum();
  piece.bytes.replace(0, sizeof header, reinterpret_cast<const char*>(&header), sizeof header);
}

}  // namespace gputrace
