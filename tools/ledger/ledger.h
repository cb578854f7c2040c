// All that replay learns from a trace, and all that diagnoses may use.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tools/ledger/account.h"
#include "tools/ledger/card.h"
#include "tools/ledger/folded.h"
#include "tools/ledger/heap.h"
#include "tools/ledger/holding.h"
#include "tools/ledger/host_memory.h"
#include "tools/ledger/locks.h"
#include "tools/ledger/looks.h"
#include "tools/ledger/marks.h"
#include "tools/ledger/misuse.h"
#include "tools/ledger/stack_table.h"
#include "tools/ledger/stall.h"
#include "tools/ledger/stretch.h"
#include "tools/ledger/task_census.h"
#include "trace_format/layout.h"
#include "trace_format/records.h"

namespace gputrace {

// Files under /dev/shm that no traced process made, with like names together.
struct OutsideFiles {
  std::string pattern;
  uint64_t uid = 0;
  Amount amount;
};

inline constexpr What kRequestInFlight = "unfinished request";

struct DiskSpace {
  uint64_t device = 0;
  std::string mount;  // This and the rest are empty if they are not known.
  uint64_t bytes = 0;
  uint64_t used_bytes = 0;
  uint64_t inodes = 0;
  uint64_t free_inodes = 0;
};

// The state of things when a call was refused.
struct Scene {
  Time time = 0;
  format::Limits limits;
  std::vector<Holding> holdings;
  std::optional<format::Usage> usage;
  std::optional<format::ShmSpace> space;  // For a shortage of fds, the last one seen.
  std::optional<std::vector<OutsideFiles>> outside;
  std::shared_ptr<CardScene> card;  // Null for a shortage of pinned memory.
  Amount used_before_job;
  bool unmeasured_segments = false;  // Some of the job's were written and not looked at since.
  // Segments that other calls of the job were sizing meanwhile, at the most that each may have
  // taken. They are not among the holdings.
  std::vector<Holding> in_flight;

  // For a shortage of memory, which includes that of threads.
  std::vector<Holding> locks;
  std::optional<LockOfEverything> lock_of_everything;
  std::vector<Holding> job_tasks;  // Of the whole job on this host.
  std::vector<Holding> joinable_threads;
  std::optional<TaskCensus> tasks;

  // For a shortage of GPU memory: the streams and handles, by resource.
  std::map<std::string, std::vector<Holding>> gpu_objects;

  // For a full disk. The holdings are the job's files on it, each `example` their folder.
  std::optional<DiskSpace> disk;
};

enum class Shortage { kFds, kShmSpace, kMemory, kShmName, kPeer, kGpuMemory, kApi, kDisk };

// What the job had done with the segment or socket that a refused call named.
struct NameHistory {
  std::optional<Act> creator;
  std::optional<ProcessId> remover;
  Time removed = 0;
  uint64_t bytes = 0;
};

// What was done after the last refusal of a run. Calls with no pause between them are one round.
struct LaterWork {
  uint64_t rounds = 0;
  Time span = 0;  // From the refusal to the start of the latest round.
};

// The latest run of refusals of one call from one stack.
struct Failure {
  Shortage shortage = Shortage::kFds;
  ProcessId process = 0;
  StackId stack = 0;
  std::string call;
  int error = 0;
  uint64_t size = 0;
  std::string name;
  uint64_t thread = 0;
  Time time = 0;
  Time last_time = 0;
  uint64_t repeats = 1;
  uint64_t earlier_runs = 0;  // Each of which was recovered.
  uint64_t episode = 0;       // Shared by failures that followed each other closely.
  bool recovered = false;     // The same work succeeded later.
  bool call_worked_later = false;
  LaterWork same_work;  // Successes of the same call, on its thread or the main one.
  LaterWork any_work;   // Whatever its own thread acquired.
  std::shared_ptr<Scene> scene = std::make_shared<Scene>();
  NameHistory history;

  // On the GPU, `name` is the runtime call above, if any.
  std::string resource;
  bool driver_refused = false;  // For a tensor: PyTorch had asked the driver, in vain.
  bool cache_kept = false;      // It had asked only once, so without emptying its cache.
  bool superseded = false;      // For such a request: the tensor's failure tells of it.
};

// A segment that was given a size with no pages behind it.
struct Promise {
  Act sized_by;
  std::string call;
  std::string name;
  Time time = 0;
  uint64_t size = 0;
  uint64_t job_total = 0;  // The sizes of all the job's segments then.
  format::ShmSpace space;
  bool past_free_space = false;
};

struct Ending {
  enum class How {
    kUnknown,  // The trace just stops.
    kRunning,
    kExited,
    kSignalled,
    kReplaced,  // By exec.
    kVanished,  // It is gone without having exited, and nobody saw why.
    kDisarmed,  // `gputrace attach` let go of it, and it went on untraced.
  };
  bool failed() const {
    return how == How::kSignalled || vanished() || (how == How::kExited && code != 0);
  }
  // Whether it would have recorded an exit, and did not.
  bool vanished() const { return how == How::kVanished && !exit_lost; }
  // Whether anything more can be learnt of it, and whether it is gone.
  bool traced_on() const { return how == How::kUnknown || how == How::kRunning; }
  bool over() const { return !traced_on() && how != How::kDisarmed; }

  How how = How::kUnknown;
  int code = 0;  // An exit status or a signal.
  Time time = 0;
  bool exit_lost = false;  // It is gone, and its records had stopped before, so it may have exited.
};

// One thing that a process holds: an fd, a mapping, a segment, a block or a handle.
struct Item {
  std::string resource;
  uint64_t key = 0;
  uint64_t size = 0;
  What what;
  std::string name;
  StackId stack = 0;
  bool inherited = false;
  bool untraced = false;
  Time since = 0;           // With the resource and the key, this tells it from any other.
  bool on_segment = false;  // An fd or a mapping of shared memory.
  uint64_t stands_for = 0;  // For a sampled heap block: its own bytes and those not sampled.
};

struct VariableChange {
  Time time = 0;
  std::string value;
};

// One process image: an exec begins another.
struct Process {
  uint32_t pid = 0;
  std::string host;
  std::optional<ProcessId> parent;
  std::optional<ProcessId> successor;  // What it became by exec.
  StackId started_by = 0;
  bool forked = false;  // It began as a copy of its parent.
  std::optional<int> rank;
  std::vector<std::string> command;
  std::string directory;
  std::map<std::string, std::string> environment;  // As the program was started.
  // What it, or a process that it was forked from, has made of some variables since.
  std::map<std::string, std::vector<VariableChange>> changed_variables;
  std::vector<uint32_t> libraries;
  uint32_t python_version = 0;
  bool python_supported = false;
  format::Limits first_limits;
  format::Limits limits;

  Time start = 0;
  std::optional<format::Attach> attach;
  // Tracing began while it ran, or it was forked from such a process. It may release what it was
  // never seen to acquire, and counts of its calls do not start at its first.
  bool began_mid_life = false;
  std::optional<Time> teardown;
  Ending ending;
  uint64_t lost_records = 0;
  uint64_t damaged_bytes = 0;
  uint64_t torn_bytes = 0;
  int stop_error = 0;
  format::Stop stop = format::Stop::kNone;

  bool whole() const { return lost_records + damaged_bytes + torn_bytes + stop_error == 0; }
  // Records that are missing from the middle may be the releases of what seems to be held.
  bool has_holes() const { return damaged_bytes != 0 || (lost_records != 0 && stop_error == 0); }
  // The exception that ended it, or that it is on its way out of. Null if there is none.
  const Raised* FatalException() const {
    // A program that prints one and goes on has dealt with it.
    constexpr Time kLongestWayOut = 500 * kMillisecond;
    if (!exception) return nullptr;
    const bool gave_up = ending.how == Ending::How::kExited && ending.code != 0 &&
                         std::min(work_end(), ending.time) - exception->time < kLongestWayOut;
    return gave_up || (exception->uncaught && (ending.failed() || ending.traced_on())) ? &*exception
                                                                                       : nullptr;
  }
  // Where it raised the signal that killed it, or null.
  const Crash* FatalCrash() const {
    return crash && ending.how == Ending::How::kSignalled && ending.code == crash->signal ? &*crash
                                                                                          : nullptr;
  }
  // What it does after this is shutting down.
  Time work_end() const { return teardown.value_or(ending.time); }

  std::map<std::string, Account, std::less<>> accounts;  // By resource.
  uint64_t untraced_fds = 0;                             // The most that the monitor confirmed.
  std::string untraced_example;
  std::optional<format::Sample> peak_memory;  // Each field at its highest.
  bool sent_segments = false;                 // It made segments that it held by fd.
  std::vector<Promise> promises_at_end;       // Those that it had mapped.
  Heap heap;
  Series turnover;                  // How many things it had released, heap samples included.
  uint64_t shm_device = 0;          // Of its /dev/shm, once it has used that.
  std::optional<TaskCensus> tasks;  // The last.
  std::vector<Misuse> misuses;
  std::vector<CardUse> cards;
  uint64_t visible_devices = 0;
  ProcessMemory memory;
  std::vector<MarkSeries> marks;
  Looks looks;
  Training training;
  std::vector<Item> items_at_end;  // Only if asked for.

  Stalls stalls;
  Time last_gpu_work = 0;                // A tensor or a collective, which no stall can span.
  std::vector<StackId> threads_at_fork;  // Where its parent had started those that it then had.
  std::optional<Raised> exception;       // The last of its main thread.
  std::optional<Raised> thread_exception;
  std::optional<Crash> crash;
};

// One /dev/shm, or one host's System V segments.
struct ShmStore {
  std::string host;
  uint64_t device = 0;
  std::optional<format::ShmSpace> fullest;
  std::optional<Time> last_full;
  Amount job_peak;
  uint64_t created = 0;
  std::vector<Holding> left;  // What the job made that still has a name at the end.
  bool left_verified = false;
};

struct Monitoring {
  std::string host;
  bool started = false;
  bool finished = false;
  std::optional<format::Absence> absence;
  std::optional<uint64_t> nvml_trouble;  // Its error, or 0 if it hung.
  std::map<std::pair<format::Topic, std::string>, std::string> surroundings;
};

struct NcclLedger;

struct Ledger {
  // An exec goes on under the same pid, so a process ends as its last image does.
  ProcessId LastImage(ProcessId id) const {
    while (processes[id].successor) id = *processes[id].successor;
    return id;
  }

  std::deque<Process> processes;
  StackTable stacks;
  std::deque<Failure> failures;
  std::deque<ShmStore> stores;
  std::deque<Card> cards;
  std::deque<MemoryScope> memory_scopes;
  std::shared_ptr<NcclLedger> nccl;  // Null if the job did not use NCCL.
  std::map<std::string, CallCount> calls;
  std::deque<Monitoring> monitors;                    // One for each host or container.
  std::map<std::string, uint64_t> untraced_programs;  // Run by the job, but they left no trace.
  Folded folded;
  uint64_t unknown_records = 0;
  uint64_t damaged_monitor_bytes = 0;
  Time end = 0;
  Stretch stretch;
  Time longest_sample_interval = 0;  // Within that.
};

}  // namespace gputrace
