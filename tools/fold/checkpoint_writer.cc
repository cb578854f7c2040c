#include "tools/fold/checkpoint_writer.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "tools/fold/segment_packer.h"
#include "trace_format/decoder.h"

namespace gputrace {
namespace {

using format::Remainder;
using Entries = std::vector<const Entry*>;

// Passes the entry's record to `use`, and returns whether its type is known.
bool Visit(const Entry& entry, auto use) {
  format::Decoder decoder(entry.coded(), 0);
  return decoder.Next() && decoder.Visit(use);
}

// Finds the definitions that a file's other records use, last record first.
class Uses {
 public:
  template <typename Record>
  bool Needs(const Record& record) {
    if constexpr (requires { record.stack; }) stacks_.insert(record.stack);
    if constexpr (requires { record.backward; }) stacks_.insert(record.backward);
    if constexpr (requires { record.creator; }) stacks_.insert(record.creator);
    return true;
  }

  bool Needs(const format::Stack& record) {
    if (!stacks_.contains(record.id)) return false;
    stacks_.insert(record.thread_start);
    frames_.insert({record.python, record.native});
    return true;
  }

  bool Needs(const format::Frames& record) {
    if (!frames_.contains(record.id)) return false;
    frames_.insert(record.parent);
    std::string_view rest = record.python != 0 ? record.frames.bytes : std::string_view();
    for (uint64_t code = 0, at = 0; format::TakeVarint(rest, code) && format::TakeVarint(rest, at);)
      codes_.insert(code);
    return true;
  }

  bool Needs(const format::Code& record) { return codes_.contains(record.id); }

 private:
  absl::flat_hash_set<uint64_t> stacks_;
  absl::flat_hash_set<uint64_t> frames_;
  absl::flat_hash_set<uint64_t> codes_;
};

// Only once a file has ended: a running process remembers what it has defined.
Entries WithoutUnusedDefinitions(const Entries& entries) {
  Uses uses;
  Entries used;
  for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
    bool needed = true;
    if (!Visit(**entry, [&](const auto& record) { needed = uses.Needs(record); })) return entries;
    if (needed) used.push_back(*entry);
  }
  std::ranges::reverse(used);
  return used;
}

std::string SegmentsOf(const Entries& entries) {
  constexpr size_t kSlack = 256;  // More than any record grows by in another segment.
  SegmentPacker packer;
  uint32_t tid = 0;
  for (const Entry* entry : entries) {
    const Position& at = entry->at;
    size_t room = entry->bytes.size() + kSlack;
    Visit(*entry, [&](const auto& record) { room = format::MaxEncodedSize(record) + kSlack; });
    if (!packer.Continues(room)) {
      packer.Seal();
      tid = 0;
    }
    if (at.tid != tid) packer.Write(at.time, format::Thread{tid = at.tid});
    if (Visit(*entry, [&](const auto& record) { packer.Write(at.time, record); })) continue;
    format::Decoder unknown(entry->coded(), 0);
    if (unknown.Next()) packer.Copy(at.time, unknown.type(), unknown.fields());
  }
  packer.Seal();
  return packer.TakeSealed();
}

std::string OpenSegmentsOf(const Frontier& frontier) {
  std::string bytes;
  for (const auto& [offset, folded] : frontier.open) {
    std::array<char, 2 * format::kMaxVarintSize> pair = {};
    bytes.append(pair.data(), format::PutVarint(format::PutVarint(pair.data(), offset), folded));
  }
  return bytes;
}

Folded WithDropped(const Survey& survey, std::span<const SievedFile> files) {
  Folded sums = survey.ledger.folded;
  for (size_t file = 0; file < files.size(); ++file) {
    if (files[file].kept || !survey.files[file].process) continue;
    const Process& process = survey.ProcessOf(file);
    ++sums.processes;
    sums.failed += process.ending.failed() ? 1 : 0;
    for (const auto& [function, count] : survey.files[file].calls) {
      CallCount& sum = sums.calls[function];
      sum = {count.resource, sum.calls + count.calls, sum.failures + count.failures};
    }
    for (const auto& [resource, account] : process.accounts) {
      if (account.acquired + account.released == 0) continue;
      sums.resources[resource].acquired += account.acquired;
      sums.resources[resource].released += account.released;
    }
  }
  return sums;
}

void WritePlaceSummary(const Survey& survey, std::span<const SievedFile> files,
                       SegmentPacker& packer) {
  const auto write = [&](const auto& record) { packer.Write(survey.end() + 1, record); };
  const Folded sums = WithDropped(survey, files);
  write(format::FoldedWorkers{sums.processes, sums.failed});
  for (const auto& [function, count] : sums.calls)
    write(format::FoldedWorkerCalls{function, count.resource, count.calls, count.failures});
  for (const auto& [resource, totals] : sums.resources)
    write(format::FoldedWorkerTotals{resource, totals.acquired, totals.released});
  for (const ShmStore& store : survey.ledger.stores) {
    write(format::FoldedStore{store.device, store.created, store.job_peak.count,
                              store.job_peak.bytes});
  }
  for (const MemoryScope& scope : survey.ledger.memory_scopes) {
    if (!scope.job.empty())
      write(format::FoldedScope{scope.path, {scope.job.Save(survey.ledger.end + 1)}});
  }
}

format::FileHeader HeaderOf(const Trace& trace, const Survey& survey) {
  const format::FileHeader& first = trace.files[0].header;
  format::FileHeader header = {.writer = format::Writer::kCheckpoint,
                               .boot = first.boot,
                               .pid_namespace = first.pid_namespace,
                               .start_time = survey.end(),
                               .wall_time = first.wall_time + survey.ledger.end,
                               .fork_number = 1,
                               .host = first.host};
  for (const TraceFile& file : trace.files) {
    if (file.header.writer == format::Writer::kCheckpoint)
      header.fork_number = file.header.fork_number + 1;
  }
  header.checksum = header.ExpectedChecksum();
  return header;
}

}  // namespace

std::string CheckpointOf(const Trace& trace, const Survey& survey, std::span<const Cut> cuts,
                         std::span<const SievedFile> files, std::span<const TraceFile> lingering) {
  SegmentPacker own;
  const auto list = [&](const TraceFile& file, format::FoldedFile record) {
    record.header = {BytesOf(file.header)};
    own.Write(survey.end() + 1, record);
  };
  for (const TraceFile& file : lingering) list(file, {.remainder = Remainder::kDropped});
  std::string kept;
  for (size_t i = 0; i < files.size(); ++i) {
    const TraceFile& file = trace.files[i];
    if (file.header.writer == format::Writer::kCheckpoint) continue;
    if (!files[i].kept) {
      if (access(file.path.c_str(), F_OK) == 0) list(file, {.remainder = Remainder::kDropped});
      continue;
    }
    const Cut& cut = cuts[i];
    const std::string segments =
        SegmentsOf(cut.whole ? WithoutUnusedDefinitions(files[i].entries) : files[i].entries);
    const std::string open = OpenSegmentsOf(cut.frontier);
    list(file, {.remainder = cut.whole ? Remainder::kNone : Remainder::kOnDisk,
                .offset = kept.size(),
                .size = segments.size(),
                .resume = cut.whole ? 0 : cut.frontier.resume,
                .open = {open},
                .damaged_bytes = files[i].damage.damaged_bytes,
                .torn_bytes = files[i].damage.torn_bytes});
    kept += segments;
  }
  WritePlaceSummary(survey, files, own);
  own.Seal();
  const std::string listing = own.TakeSealed();
  format::FileHeader header = HeaderOf(trace, survey);
  header.end = sizeof header + listing.size();
  return std::string(BytesOf(header)) + listing + kept;
}

}  // namespace gputrace
