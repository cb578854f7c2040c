#include "tools/dump/dump.h"

#include <nlohmann/json.hpp>

#include "absl/container/flat_hash_map.h"
#include "spdlog/fmt/fmt.h"
#include "tools/read/merge.h"
#include "tools/read/run_clock.h"
#include "tools/render/render.h"
#include "tools/words/wording.h"
#include "trace_format/names.h"

namespace gputrace {
namespace {

using Json = nlohmann::ordered_json;

Json Value(uint64_t number) { return number; }
Json Value(format::Key key) { return key.value; }
Json Value(std::string_view text) { return text; }
Json Value(format::Name name) { return name.text; }
Json Value(format::Blob blob) { return Hex(blob.bytes); }

template <typename Enum>
  requires std::is_enum_v<Enum>
Json Value(Enum value) {
  return static_cast<uint64_t>(value);
}

class Printer {
 public:
  Printer(std::span<const TraceFile> files, RunClock clock, Stretch stretch, bool json,
          std::ostream& out, std::vector<std::string>& gaps)
      : files_(files),
        clock_(clock),
        stretch_(stretch),
        json_(json),
        out_(out),
        gaps_(gaps),
        calls_(files.size()) {}

  void Begin(size_t file) {
    const format::FileHeader& header = files_[file].header;
    Print({file, header.pid, header.start_time},
          header.writer == format::Writer::kMonitor      ? "monitor"
          : header.writer == format::Writer::kCheckpoint ? "checkpoint"
                                                         : "image",
          {{"file", files_[file].path.filename().string()},
           {"host", format::HostOf(header)},
           {"parent_pid", header.parent_pid},
           {"lost_records", header.lost_records}});
  }

  template <typename Record>
  void Handle(const RecordPlace& at, const Record& record) {
    auto& calls = calls_[at.file];
    if constexpr (std::is_same_v<Record, format::Call>)
      calls[record.id] = {std::string(record.function), std::string(record.resource)};
    Json fields = Json::object();
    Record::Fields(record,
                   [&](const char* name, const auto& field) { fields[name] = Value(field); });
    if constexpr (std::is_same_v<Record, format::FoldedState>)
      fields = {{"bytes", record.piece.bytes.size()}};
    if constexpr (requires { record.call; }) {
      const auto& [function, resource] = calls[record.call];
      fields["call"] = function;
      if (json_) fields["resource"] = resource;
    }
    Print(at, Record::kName, fields);
  }

  void End(size_t file, const Damage& damage) {
    calls_[file] = {};
    const std::string name = files_[file].path.filename();
    if (const uint64_t lost = damage.damaged_bytes + damage.torn_bytes) {
      gaps_.push_back(fmt::format("{} is damaged or cut short, and up to {} of it was lost.", name,
                                  Bytes(lost)));
    }
    if (damage.unknown_records != 0) {
      gaps_.push_back(fmt::format("{}: skipped {} of an unknown type.", name,
                                  Count(damage.unknown_records, "record")));
    }
  }

 private:
  void Print(const RecordPlace& at, std::string_view type, const Json& fields) {
    if (!stretch_.Holds(clock_(at.time))) return;
    const double seconds = static_cast<double>(clock_(at.time)) / 1e9;
    const uint32_t pid = files_[at.file].header.pid;
    if (json_) {
      Json line = {{"time", seconds}, {"writer", pid}, {"tid", at.tid}, {"type", type}};
      line.update(fields);
      out_ << line.dump(-1, ' ', true, Json::error_handler_t::replace) << '\n';
      return;
    }
    out_ << fmt::format("{:12.6f} {:>7} {:>7}  {}", seconds, pid, at.tid, type);
    for (const auto& [name, value] : fields.items()) {
      if (value.is_string() && !value.get_ref<const std::string&>().empty()) {
        out_ << ' ' << name << '=' << Printable(value.get_ref<const std::string&>());
      } else if (value.is_number() &&
                 (value != 0 || name == "key" || name == "fd" || name == "status")) {
        const auto number = value.get<uint64_t>();
        out_ << ' ' << name << '='
             << (name == "key" && number >= format::kSmallKeys ? fmt::format("{:#x}", number)
                                                               : std::to_string(number));
      }
    }
    out_ << '\n';
  }

  std::span<const TraceFile> files_;
  RunClock clock_;
  Stretch stretch_;
  bool json_;
  std::ostream& out_;
  std::vector<std::string>& gaps_;
  std::vector<absl::flat_hash_map<uint64_t, std::pair<std::string, std::string>>> calls_;
};

}  // namespace

std::vector<std::string> Dump(const Trace& trace, Stretch stretch, bool json, std::ostream& out) {
  std::vector<std::string> gaps = trace.gaps;
  const RunStart start(trace);
  ForEachClock(trace.files, [&](std::span<const TraceFile> files) {
    Printer printer(files, RunClock(start, files[0].header), stretch, json, out, gaps);
    Merge(files, printer).Run();
  });
  return gaps;
}

}  // namespace gputrace
