// Usage: bench_failing_hosts TRACE HOSTS
//
// Reports on a cluster of which each host did just what the trace's one did, and prints the number
// of findings.
#include <cstdio>
#include <cstdlib>
#include <sstream>

#include "tools/render/render.h"
#include "tools/replay/replayer.h"
#include "tools/symbolize/stack_names.h"
#include "tools/views/subjects.h"

int main(int argc, char** argv) {
  using namespace gputrace;  // NOLINT(google-build-using-namespace)
  if (argc != 3) return 2;
  auto trace = OpenTrace({argv[1]});
  if (!trace.ok()) return 1;
  const std::vector<TraceFile> files = std::exchange(trace->files, {});
  for (uint64_t host = 1, hosts = strtoull(argv[2], nullptr, 10); host <= hosts; ++host) {
    for (TraceFile file : files) {
      file.header.boot = host;
      file.header.host = {};
      snprintf(file.header.host.data(), file.header.host.size(), "node%lu", host);
      trace->files.push_back(std::move(file));
    }
  }
  const Ledger ledger = Replay(*trace, {});
  StackNames names(ledger.stacks, trace->saved_names.get());
  const Report report = BuildReport(ledger, names, Subject::kEverything, false);
  std::ostringstream text;
  RenderText(report, names, {}, text);
  printf("%zu\n", report.findings.size());
}
