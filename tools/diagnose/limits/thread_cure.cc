#include "tools/diagnose/limits/thread_cure.h"

#include <array>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/advice.h"
#include "tools/ledger/live_holdings.h"
#include "tools/symbolize/ownership.h"

namespace gputrace {
namespace {

// Libraries that start a thread for each core of the machine, in every process.
struct Pool {
  std::string_view library;  // Part of its file's name.
  std::string_view name;
  std::string_view setting;
  std::array<const char*, 2> variables = {};  // That it obeys, the first that is set.
};

constexpr std::array<Pool, 9> kPools = {{
    {"openblas",
     "OpenBLAS",
     "Set OPENBLAS_NUM_THREADS and OMP_NUM_THREADS to",
     {"OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"}},
    {"libgomp", "OpenMP", "Set OMP_NUM_THREADS to", {"OMP_NUM_THREADS"}},
    {"libomp", "OpenMP", "Set OMP_NUM_THREADS to", {"OMP_NUM_THREADS"}},
    {"libiomp",
     "OpenMP",
     "Set OMP_NUM_THREADS and MKL_NUM_THREADS to",
     {"MKL_NUM_THREADS", "OMP_NUM_THREADS"}},
    {"tokenizers", "tokenizers", "Set RAYON_NUM_THREADS to", {"RAYON_NUM_THREADS"}},
    {"opencv", "OpenCV", "Call cv2.setNumThreads with"},
    {"cv2.", "OpenCV", "Call cv2.setNumThreads with"},
    {"libarrow", "Arrow", "Call pyarrow.set_cpu_count with"},
    {"numexpr", "NumExpr", "Set NUMEXPR_NUM_THREADS to", {"NUMEXPR_NUM_THREADS"}},
}};

const Pool* PoolOf(const StackTable& table, StackId stack) {
  for (uint32_t id = table.stacks[stack].native; id != 0; id = table.native_frames[id].caller) {
    const std::string& path = table.libraries[table.native_frames[id].code].path;
    if (IsRuntime(path)) continue;
    for (const Pool& pool : kPools) {
      if (BaseName(path).find(pool.library) != std::string_view::npos ||
          PackageOf(path) == pool.library) {
        return &pool;
      }
    }
    break;
  }
  return nullptr;
}

// A library sizes its pool as it is loaded, which the trace does not time.
std::string PoolCure(const Pool& pool, const Process& process) {
  for (const char* name : pool.variables) {
    if (name == nullptr) break;
    const auto [value, changed] = VariableAt(process, name, process.ending.time);
    if (value.empty()) continue;
    if (changed) {
      return fmt::format(
          "The program sets {}={}, which counts only before {} is loaded: set it before the first "
          "import{}.",
          name, value, pool.name, value == "1" ? "" : ", or lower it");
    }
    if (value == "1") {
      return fmt::format(
          "{}=1 did not hold {} back: lower the number of threads that the program itself asks it "
          "for.",
          name, pool.name);
    }
    return fmt::format("Lower {} from {}: {} starts that many threads, in every process.", name,
                       value, pool.name);
  }
  return fmt::format(
      "{} the number of cores that each process should use: by default {} starts a thread for "
      "every core, in every process.",
      pool.setting, pool.name);
}

}  // namespace

std::string ThreadCure(const Blame& blame, const Holder& top) {
  if (top.what == kChildProcess)
    return "Start fewer processes at once, as with a lower num_workers.";
  if (top.what == kEndedThread || top.resource == resources::kJoinableThread)
    return "Join or detach each thread: until then it keeps its stack, even after it has ended.";
  if (const Pool* pool = PoolOf(blame.ledger().stacks, top.stack))
    return PoolCure(*pool, blame.process(top.process));
  return "Reuse one pool of bounded size, and shut down each pool or thread that you are done "
         "with.";
}

}  // namespace gputrace
