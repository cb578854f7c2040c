// Calls that found no room on a disk.
#include <cerrno>

#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/endings/facts.h"

namespace gputrace {
namespace {

// Someone may have removed a few files before the hook could look.
constexpr uint64_t kSpareInodeShare = 1000;

const Cause& LackOf(const Failure& failure, const DiskSpace& disk) {
  if (failure.error == EDQUOT) return causes::kDiskQuota;
  const bool makes_name = std::ranges::any_of(
      std::array{"open", "creat", "temp", "mkdir"},
      [&](const char* part) { return failure.call.find(part) != std::string::npos; });
  return makes_name && disk.inodes != 0 && disk.free_inodes <= disk.inodes / kSpareInodeShare
             ? causes::kDiskInodes
             : causes::kDiskBytes;
}

}  // namespace

std::vector<Finding> DiagnoseDiskExhaustion(const Blame& blame) {
  std::vector<Finding> findings;
  for (const Failure* failure : blame.Leads(Shortage::kDisk)) {
    const Scene& scene = *failure->scene;
    if (!scene.disk) continue;
    Finding& finding = findings.emplace_back(blame.Begin(LackOf(*failure, *scene.disk), *failure));
    finding.identity = {.host = blame.process(failure->process).host, .number = scene.disk->device};
    finding.facts.Set(FullDisk{TotalOf(scene.holdings)});
    blame.Accuse(finding,
                 blame.Holders(resources::kDisk, scene.holdings,
                               finding.cause->by_number ? Order::kByCount : Order::kByBytes));
  }
  return findings;
}

}  // namespace gputrace
