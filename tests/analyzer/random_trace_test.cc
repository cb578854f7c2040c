// Whatever a file holds, there is a report: no crash, no hang, and nothing raw in the output.
#include <algorithm>
#include <array>
#include <string>

#include "tests/analyzer/random_record.h"
#include "tests/analyzer/scripted_run.h"
#include "tests/catch.h"
#include "tests/fuzz/checks.h"
#include "tests/fuzz/inputs.h"
#include "tools/pack/pack_writer.h"

namespace gputrace {
namespace {

constexpr uint64_t kSeeds = 100;
constexpr uint64_t kPackSeeds = 60;
constexpr int kRecords = 600;

Script& StartAny(ScriptedRun& run, RandomRecords& random, Script* parent) {
  const auto pid = static_cast<uint32_t>(1 + random.Below(4));
  Script& script = parent != nullptr && random.Below(2) == 0
                       ? run.Start(run.Fork(*parent, pid))
                       : run.Start(pid, static_cast<uint32_t>(random.Below(5)));
  script.Call("open", format::kFd);
  script.Call("mmap", format::kMapping);
  script.Call("ftruncate", format::kShm);
  script.Call("create", "handle");
  script.Line(1);
  script.Line(2);
  return script;
}

void WriteRandomRun(ScriptedRun& run, RandomRecords& random) {
  std::vector<Script*> scripts = {&StartAny(run, random, nullptr), &run.Monitor()};
  for (int i = 0; i < kRecords; ++i) {
    Script& script = *scripts[random.Below(scripts.size())];
    const uint64_t choice = random.Below(100);
    if (choice == 0) {
      scripts.push_back(&StartAny(run, random, &script));
    } else if (choice < 5) {
      run.Wait(static_cast<Time>(random.Below(2 * kSecond)));
      script.Flush();
    } else if (choice < 25) {
      script.Write(random.Make<format::Acquire>());
    } else if (choice < 35) {
      script.Write(random.Make<format::Shm>());
    } else if (choice < 45) {
      auto refusal = random.Make<format::Refuse>();
      refusal.error = std::array{EMFILE, ENOSPC, ENOMEM, ENOENT, EEXIST}[random.Below(5)];
      if (random.Below(2) == 0) refusal.device = 0;
      script.Write(refusal);
    } else {
      random.MakeAny([&]<typename Record>(Record record) {
        // A million inherited fds are valid, and only slow.
        if constexpr (std::is_same_v<Record, format::Inherit>) record.count %= 64;
        script.Write(record);
      });
    }
  }
}

// Unseals the segments first, or the checksums would keep every change from the decoder.
void Mutate(const std::filesystem::path& path, RandomRecords& random) {
  const File file(path, O_RDWR);
  std::string bytes = file.Read(0, file_size(path));
  for (size_t at = sizeof(format::FileHeader); at < bytes.size();) {
    format::SegmentHeader header;
    memcpy(&header, &bytes[at], sizeof header);
    header.seal = 0;
    memcpy(&bytes[at], &header, sizeof header);
    at += header.size;
  }
  constexpr size_t kFirst = offsetof(format::FileHeader, end);
  for (size_t i = 0; i < bytes.size() / 100; ++i) {
    bytes[kFirst + random.Below(bytes.size() - kFirst)] = static_cast<char>(random.Below(256));
  }
  REQUIRE(file.Write(0, bytes));
}

// Returns the number of findings.
size_t CheckReports(const Trace& trace, uint64_t seed) {
  Ledger ledger = fuzz::ReplayAny(trace, seed);
  size_t findings = 0;
  for (size_t sort = 0; sort < fuzz::kSortsOfReport; ++sort)
    findings += fuzz::CheckReport(trace, ledger, seed * fuzz::kSortsOfReport + sort);
  return findings;
}

TEST_CASE("Random records, whole or with bytes changed, always give a printable report") {
  const bool mutated = GENERATE(false, true);
  size_t findings = 0;
  for (uint64_t seed = 0; seed < kSeeds; ++seed) {
    CAPTURE(mutated, seed);
    RandomRecords random(seed);
    ScriptedRun run;
    WriteRandomRun(run, random);
    for (const TraceFile& file : run.Open().files) {
      if (mutated) Mutate(file.path, random);
    }
    findings += CheckReports(run.Open(), seed);
    if (seed % 3 == 0) fuzz::CheckFolding(run.folder(), seed / 3);
  }
  CHECK(findings > kSeeds);  // The diagnoses were reached.
}

TEST_CASE("A pack that is changed beneath its checksums is refused, or gives a printable report") {
  size_t opened = 0;
  for (uint64_t seed = 0; seed < kPackSeeds; ++seed) {
    CAPTURE(seed);
    RandomRecords random(seed);
    ScriptedRun run;
    WriteRandomRun(run, random);
    const auto path = fuzz::EmptyFolder() / "run.gtpack";
    REQUIRE(pack::WritePack(run.Open(), "run", File(path, O_RDWR | O_CREAT), path, {}).ok());
    std::string input = fuzz::InputOfPack(path);
    for (uint64_t changes = 1 + random.Below(8); changes > 0; --changes)
      input[random.Below(input.size())] = static_cast<char>(random.Number());
    fuzz::WritePack(input, path);
    const auto trace = OpenTrace({path});
    if (!trace.ok()) continue;
    ++opened;
    Ledger ledger = fuzz::ReplayAny(*trace, seed);
    fuzz::CheckReport(*trace, ledger, seed);
  }
  CHECK(opened > kPackSeeds / 2);
}

}  // namespace
}  // namespace gputrace
