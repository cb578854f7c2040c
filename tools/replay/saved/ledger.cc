#include "tools/replay/saved/ledger.h"

#include <ranges>

#include "tools/replay/bounds.h"
#include "trace_format/heap_weight.h"

namespace gputrace {

// Scenes.

void Transfer(Archive& a, Amount& amount) { a(amount.count, amount.bytes); }
void Transfer(Archive& a, Act& act) { a(ProcessRef(act.process), StackRef(act.stack)); }
void Transfer(Archive& a, Arrival& arrival) {
  a(Began(arrival.time), arrival.bytes, arrival.releases_before);
}
void Transfer(Archive& a, LockOfEverything& lock) { a(StackRef(lock.stack), lock.future); }
void Transfer(Archive& a, OutsideFiles& files) { a(files.pattern, files.uid, files.amount); }
void Transfer(Archive& a, TaskCensus& census) { a(census.counts, census.group); }
void Transfer(Archive& a, LaterWork& work) { a(work.rounds, Length(work.span)); }

void Transfer(Archive& a, Births& b) {
  a(b.first, b.last, b.steps, b.earlier_size, b.rises, b.queued);
}

void Transfer(Archive& a, StepState& p) {
  a(p.step, p.has_model, p.has_backward, p.releases, p.peak, p.last_peak, p.highest_peak);
}

void Transfer(Archive& a, Holding& h) {
  a(ProcessRef(h.process), StackRef(h.stack), h.what, h.inherited, h.untraced, h.name_only,
    h.amount, h.released, h.example, h.creator, h.sizes, h.arrivals, h.births);
}

void Transfer(Archive& a, CardUser& u) {
  a(ProcessRef(u.process), u.has_context, u.traced, u.live, u.idle, u.releasable, u.captured,
    u.largest_free, u.tensors, u.idle_segments, u.pinning, u.blocks, u.pool_idle, u.managed,
    u.progress, u.stranded, u.expanded, u.expanded_in_use);
}

void Transfer(Archive& a, CardReading& r) {
  a(Began(r.time), r.rest, r.contexts, r.pids_are_ours, r.strangers);
  a.Each(r.rest_of, [&](ProcessId& process, uint64_t& rest) { a(ProcessRef(process), rest); });
}

void Transfer(Archive& a, CardScene& s) {
  a(Ref(Archive::kCards, s.card), Began(s.time), s.users, s.free_bytes, s.reading);
}

void Transfer(Archive& a, DiskSpace& d) {
  a(d.device, d.mount, d.bytes, d.used_bytes, d.inodes, d.free_inodes);
}

void Transfer(Archive& a, Scene& s) {
  a(Began(s.time), s.limits, s.holdings, s.usage, s.space, s.outside, s.card, s.used_before_job,
    s.unmeasured_segments, s.in_flight, s.locks, s.lock_of_everything, s.job_tasks,
    s.joinable_threads, s.tasks, s.gpu_objects, s.disk);
}

void Transfer(Archive& a, NameHistory& h) {
  a(h.creator, ProcessRef(h.remover), h.removed, h.bytes);
}

void Transfer(Archive& a, Failure& f) {
  a(ProcessRef(f.process), UpTo(f.shortage, Shortage::kDisk), StackRef(f.stack), f.call, f.error,
    f.size, f.name, f.thread, Began(f.time), f.last_time, f.repeats, f.earlier_runs, f.episode,
    f.recovered, f.call_worked_later, f.same_work, f.any_work, f.scene, f.history, f.resource,
    f.driver_refused, f.cache_kept, f.superseded);
  const bool of_job =
      f.shortage == Shortage::kPeer || (f.shortage == Shortage::kShmName && f.error != EEXIST);
  a.Require(f.scene != nullptr && (!of_job || f.history.creator));
}

void Transfer(Archive& a, Promise& p) {
  a(p.sized_by, p.call, p.name, Began(p.time), p.size, p.job_total, p.space, p.past_free_space);
}

// Places.

void Transfer(Archive& a, CallCount& c) { a(c.resource, Summed(c.calls), Summed(c.failures)); }
void Transfer(Archive& a, MemoryMoment::Share& share) { a(ProcessRef(share.process), share.bytes); }
void Transfer(Archive& a, MemoryScope::Kills& k) { a(Began(k.from), k.to, k.count); }

void Transfer(Archive& a, MemoryMoment& m) {
  a(Began(m.time), m.limit, m.used, m.cache, m.swap_left, m.shared, m.shares);
}

void Transfer(Archive& a, MemoryScope& s) {
  a(s.kind, s.limit, s.used, s.shared, s.job, s.kills_known_until, s.kills, s.before_kills);
  a.Each(s.told_to_stop, [&](Time& time) { a(Began(time)); });
  for (MemoryMoment* moment : {&s.peak, &s.last}) {
    if (!a.Element([&] { a(*moment); })) *moment = {};
  }
}

void Transfer(Archive& a, Monitoring& m) {
  a(m.started, m.finished, m.absence, m.nvml_trouble, m.surroundings);
}

// NCCL.

void Transfer(Archive& a, NcclTotal& t) { a(t.operation, t.calls, t.bytes, t.captured); }
void Transfer(Archive& a, NcclCost& c) { a(c.gpu_bytes, c.shm_bytes, c.sockets); }

void Transfer(Archive& a, NcclTotals& totals) {
  a.Each(totals, [&](auto& key, NcclTotal& total) { a(key.first, StackRef(key.second), total); });
}

// A later point is loaded too, for its member to find.
void Transfer(Archive& a, NcclSequence& sequence) {
  sequence.Thin();
  std::vector points(sequence.points().begin(), sequence.points().end());
  a.Each(points, [&](NcclSequence::Point& point) {
    auto time = static_cast<Time>(point.time);
    NcclCall& call = point.call;
    a(point.position, point.hash, time, call.count, StackRef(call.stack), call.peer, call.operation,
      call.datatype, call.reduction);
    point.time = std::max<Time>(time, 0);
  });
  if (!a.loading()) return;
  for (const NcclSequence::Point& point : points) sequence.Insert(point);
  sequence.Thin();
}

void Transfer(Archive& a, NcclMember& m) {
  a(m.comm, m.call, StackRef(m.stack), m.birth, m.lineage, m.parent_lineage, m.size, m.rank,
    m.device, m.phase, m.trust, m.captured, Began(m.began), Perhaps(m.ended), m.ending, m.empties,
    m.totals, m.channels, m.held, m.cost);
  // Too few points are kept to tell how far it had come at an earlier time.
  if (std::ranges::none_of(m.channels, [&](const auto& channel) {
        const auto points = channel.second.points();
        return !points.empty() && static_cast<Time>(points.back().time) > a.until();
      })) {
    return;
  }
  m.channels.clear();
  m.trust = NcclTrust::kNone;
}

void Transfer(Archive& a, NcclFailure& f) {
  a(f.call, StackRef(f.stack), f.status, f.number, f.asynchronous, Began(f.entered), Began(f.at),
    f.repeats, f.recovered, f.text);
}

void Transfer(Archive& a, NcclLog& log) {
  a(log.members, log.other_totals, log.retired, log.failures, log.functions, log.made_segments);
  for (auto& [number, member] : log.members) {
    member.number = number;
    log.functions.try_emplace(member.call);
  }
  a.Each(log.entries, [&](format::NcclKeptEntry& entry) {
    a(entry.caller, entry.call, StackRef(entry.stack), Began(entry.entered));
    log.functions.try_emplace(entry.call);
  });
  for (const NcclFailure& failure : log.failures) log.functions.try_emplace(failure.call);
}

// Processes.

void Transfer(Archive& a, VariableChange& change) { a(Began(change.time), change.value); }

void Transfer(Archive& a, Item& i) {
  a(i.resource, i.key, i.size, i.what, i.name, StackRef(i.stack), i.inherited, i.untraced,
    Began(i.since), i.on_segment);
}

void Transfer(Archive& a, HeapSource& s) {
  a(StackRef(s.stack), s.held, s.left, s.allocated, s.blocks, s.variance, s.samples, s.overwritten);
}

void Transfer(Archive& a, Heap& h) {
  a(h.described, Below(h.interval, format::kMaxHeapInterval + 1), h.route, h.allocator, h.dropped,
    h.in_use, h.sources);
}

void Transfer(Archive& a, Misuse& m) {
  a(UpTo(m.kind, Misuse::Kind::kUnknown), m.call, m.resource, StackRef(m.stack), m.key,
    Began(m.time), m.last_time, m.repeats, m.what, StackRef(m.creator), m.destroyed);
}

void Transfer(Archive& a, CardUse& u) {
  a(Ref(Archive::kCards, u.card), u.ordinal, StackRef(u.context), u.imported, u.peak_bytes);
}

void Transfer(Archive& a, MemorySource& s) {
  a(s.resource, StackRef(s.stack), s.what, s.example, s.count, s.bytes);
}

void Transfer(Archive& a, ProcessMemory& m) {
  a(m.resident, m.anonymous, m.shared, m.copied, m.arenas, m.sources, m.forked, m.inherited,
    Ref(Archive::kPlaces, m.place), m.cgroup, Perhaps(m.last_sampled));
}

void Transfer(Archive& a, inspect::SourceLine& l) { a(l.file, l.line, l.function); }

void Transfer(Archive& a, inspect::Holdings& h) {
  inspect::Keeper& k = h.keeper;
  a(k.path, k.type, k.element_type, k.length, k.bound, UpTo(k.how, inspect::How::kNative), k.owner,
    k.types_on_path, k.types_kept, k.users, k.frame, k.site, k.has_grad_fn, k.cycle);
  for (const auto amount : kContents) a(h.contents.*amount);
}

void Transfer(Archive& a, LineHeld::Share& s) { a(s.keeper, s.weight, s.oldest, s.newest); }

void Transfer(Archive& a, LineHeld& l) {
  std::string resource(l.key.resource->name);
  a(resource, l.key.file, l.key.line, l.key.library, l.weight, l.shares);
  l.key.resource = ResourceId(resource);
}

void Transfer(Archive& a, Look& l) {
  a(Began(l.time), l.occasion, l.gaps, l.keepers, l.lines);
  for (const LineHeld& line : l.lines) {
    for (const LineHeld::Share& share : line.shares) a.Require(share.keeper < l.keepers.size());
  }
}

void Transfer(Archive& a, TensorSort& s) {
  a(StackRef(s.stack), s.size, s.own_size, Below(s.role, kTensorRoles), s.count);
}

void Transfer(Archive& a, ModelOutline& o) {
  a(Began(o.time), o.parameters, o.trained, o.item_size, o.optimizer, o.family, o.momentum, o.lean,
    o.layers, o.layer_parameters, o.layers_done, o.called_singly, o.layer_input, o.logits, o.batch);
}

void Transfer(Archive& a, Training& t) {
  a(t.outlived, t.surveyed, t.outlines, t.steps, t.steps_lost, t.updates, t.batches);
}

void Transfer(Archive& a, SourceEvidence::Cell& c) { a(c.number, c.lines); }

void Transfer(Archive& a, ThreadStack& t) {
  a(t.ids, t.name, UpTo(t.wait, format::Wait::kFileLock), t.timed, Length(t.still), t.busy,
    t.holder, t.peers, t.object, StackRef(t.stack));
  a.Require(!t.ids.empty());
}

void Transfer(Archive& a, Stall& s) {
  a(Began(s.since), Began(s.seen), s.ended, s.moving, s.listens, s.gap, s.threads);
  if (s.ended > a.until()) s.ended.reset();
}

void Transfer(Archive& a, Stalls& s) {
  a(s.latest, s.glimpse);
  a.Each(s.outlasted, [&](auto& at) { a(StackRef(at.first), Length(at.second)); });
}

void Transfer(Archive& a, Raised& r) {
  a(Began(r.time), r.thread, r.uncaught, r.chained, r.type, r.message, StackRef(r.stack));
}

void Transfer(Archive& a, Crash& c) { a(Began(c.time), c.signal, StackRef(c.stack)); }

void Transfer(Archive& a, Occurrence& o) {
  a(Below(o.ordinal, 2 * kLastOrdinal), o.name, Began(o.time), Perhaps(o.end, Occurrence::kOpen),
    o.thread, o.scope, o.suspends, o.raised);
  a.Require(o.ordinal != 0);
}

void Transfer(Archive& a, MarkSeries& s) {
  a(s.unit, s.of_scopes, s.kept, s.stride);
  a.Require(!s.kept.empty() && s.stride != 0 &&
            std::ranges::is_sorted(s.kept, {}, &Occurrence::ordinal));
}

void Transfer(Archive& a, History::Chart& c) {
  a(c.start, Length(c.width), c.last_cell, c.by_bytes, c.partial, c.total);
  a.Each(c.strands, [&](History::Strand& s) { a(s.id, StackRef(s.stack), s.what, s.track); });
}

namespace {

// Tallies are made again in their order, so that their ids and those of their strands still hold.
void TransferAccount(Archive& a, Account& account, const StackTable& stacks, bool closed) {
  a(account.acquired, account.released, account.inherited, account.live, account.peak,
    account.peak_by_bytes, account.follows_courses);
  std::vector<Tally> loaded;
  a.Each(a.loading() ? loaded : account.tallies, [&](Tally& t) {
    Amount at_peak = account.AtPeak(t);
    a(StackRef(t.stack), t.what, t.inherited, t.example, t.since, t.released, t.live, t.peak,
      t.course, at_peak);
    account.SetAtPeak(t, at_peak);
  });
  for (Tally& saved : loaded) {
    const auto id =
        account.TallyFor(stacks.PathOf(saved.stack), saved.stack, saved.what, saved.inherited, {});
    saved.strand = account.tallies[id].strand;
    account.history.Hold(saved.strand, saved.live);
    account.tallies[id] = std::move(saved);
  }
  History::Chart chart;
  if (!a.loading()) chart = closed ? account.history.chart() : account.history.SoFar();
  a(chart);
  if (!a.loading()) return;
  if (closed) account.Close();
  account.history.Restore(std::move(chart));
}

// Whether following `next` from `id` ends within `most` steps.
bool IsShort(uint32_t id, uint32_t most, auto next) {
  for (; id != 0 && most > 0; --most) id = next(id);
  return id == 0;
}

// Each refers only to those before it, so going backwards finds all that are needed.
void MarkUsed(Archive& a, Archive::Space space, auto& table, auto transfer) {
  for (auto id = static_cast<uint32_t>(table.size()); --id != 0;) {
    if (!a.Refers(space, id)) continue;
    a.Element([&] {
      transfer(table[id]);
      a.Require(false);
    });
  }
}

void TransferUsed(Archive& a, Archive::Space space, auto& table, auto transfer) {
  std::map<uint32_t, bool> used;
  for (uint32_t id = 1; id < table.size() && !a.loading(); ++id) {
    if (a.Refers(space, id)) used[id] = true;
  }
  a.Keys(used, [&](uint32_t id) {
    auto value = table[id];
    transfer(value);
    if (a.Require(true)) a.Declare(space, table.Add(value));
  });
}

}  // namespace

void TransferProcess(Archive& a, Ledger& ledger, ProcessId id, bool finished) {
  Process& p = ledger.processes[id];
  a(p.pid, p.host, ProcessRef(p.parent), ProcessRef(p.successor), StackRef(p.started_by), p.forked,
    p.rank, p.command, p.directory, p.environment, Ref(Archive::kLibraries, p.libraries),
    p.python_version, p.python_supported, p.first_limits, p.limits, Began(p.start), p.attach,
    p.began_mid_life, p.teardown, UpTo(p.ending.how, Ending::How::kDisarmed), p.ending.code,
    p.ending.time, p.ending.exit_lost, p.lost_records, p.damaged_bytes, p.torn_bytes, p.stop_error,
    p.stop, p.untraced_fds, p.untraced_example, p.peak_memory, p.sent_segments, p.promises_at_end,
    p.heap, p.turnover, p.shm_device, p.tasks, p.misuses, p.cards, p.visible_devices, p.memory,
    p.marks, p.items_at_end);
  a.Each(p.changed_variables, [&](std::string& name, std::vector<VariableChange>& changes) {
    a(name, changes);
    a.Require(!changes.empty());
  });
  a.Keys(p.accounts, [&](std::string& resource) {
    a(resource);
    if (a.Require(!a.loading() || !p.accounts.contains(resource)))
      TransferAccount(a, p.accounts[resource], ledger.stacks, finished);
  });
  if (p.parent >= id) p.parent.reset();
  if (p.successor <= id) p.successor.reset();
}

void MendScenes(Ledger& ledger, const std::vector<uint64_t>& cards, size_t first_failure) {
  const auto mend = [&](const std::shared_ptr<CardScene>& scene) {
    if (scene == nullptr) return;
    std::erase_if(scene->users, [&](const CardUser& user) {
      return std::ranges::count(ledger.processes[user.process].cards, scene->card,
                                &CardUse::card) == 0;
    });
  };
  for (const uint64_t card : cards) mend(ledger.cards[card].peak);
  for (const Failure& failure : ledger.failures | std::views::drop(first_failure)) {
    mend(failure.scene->card);
    if (failure.shortage == Shortage::kFds)
      std::erase_if(failure.scene->holdings, [](const Holding& h) { return h.arrivals.empty(); });
  }
}

void ReferToAll(Archive& a, const StackTable& table) {
  const auto refer = [&](Archive::Space space, size_t size) {
    a.Element([&] {
      for (uint64_t id = 1; id < size; ++id) a.Refer(space, id);
      a.Require(false);
    });
  };
  refer(Archive::kLibraries, table.libraries.size());
  refer(Archive::kFunctions, table.functions.size());
  refer(Archive::kPythonFrames, table.python_frames.size());
  refer(Archive::kNativeFrames, table.native_frames.size());
  refer(Archive::kStacks, table.stacks.size());
}

void TransferStacks(Archive& a, StackTable& table) {
  const auto frames = [&](Archive::Space space, Archive::Space codes, FrameTree& links) {
    return [&a, &links, space, codes](FrameLink& link) {
      a(Ref(space, link.caller), Ref(codes, link.code), link.at, link.entry);
      a.Require(!a.loading() ||
                IsShort(link.caller, kDeepestStack, [&](auto id) { return links[id].caller; }));
    };
  };
  const auto python = frames(Archive::kPythonFrames, Archive::kFunctions, table.python_frames);
  const auto native = frames(Archive::kNativeFrames, Archive::kLibraries, table.native_frames);
  const auto stack = [&](StackParts& parts) {
    a(Ref(Archive::kPythonFrames, parts.python), Ref(Archive::kNativeFrames, parts.native),
      StackRef(parts.thread_start), parts.inferred);
    a.Require(IsShort(parts.thread_start, 2 * kDeepestThreadStart,
                      [&](auto id) { return table.stacks[id].thread_start; }));
  };
  if (!a.loading()) {
    MarkUsed(a, Archive::kStacks, table.stacks, stack);
    MarkUsed(a, Archive::kPythonFrames, table.python_frames, python);
    MarkUsed(a, Archive::kNativeFrames, table.native_frames, native);
  }
  TransferUsed(a, Archive::kLibraries, table.libraries, [&](Library& library) {
    a(library.path, library.build_id, library.link_target);
    // Another container may have told of it too.
    Library& known = table.libraries[table.libraries.Add(library)];
    a(Greatest(known.interpreter));
    a.Each(known.exports, [&](uint64_t& start, Library::Export& e) { a(start, e.size, e.name); });
  });
  TransferUsed(a, Archive::kFunctions, table.functions,
               [&](PythonFunction& f) { a(f.file, f.name); });
  TransferUsed(a, Archive::kPythonFrames, table.python_frames, python);
  TransferUsed(a, Archive::kNativeFrames, table.native_frames, native);
  TransferUsed(a, Archive::kStacks, table.stacks, stack);
  auto loaded_after = static_cast<uint64_t>(table.sources.loaded_after);
  a(loaded_after);
  table.sources.NoteStart(loaded_after);
  a.Keys(table.sources.files, [&](std::string& file) {
    if (!a.Require(a.loading() || a.HasText(file))) return;
    a(file);
    a(table.sources.files[file]);
  });
}

}  // namespace gputrace
