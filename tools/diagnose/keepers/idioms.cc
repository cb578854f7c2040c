#include "tools/diagnose/keepers/idioms.h"

#include <algorithm>
#include <array>

#include "tools/diagnose/keepers/kept_by.h"

namespace gputrace {
namespace {

using Sign = Idiom::Sign;

constexpr std::string_view kOneWriter =
    "Make one SummaryWriter and reuse it: each has a thread and a file until close().";

constexpr std::string_view kJaxCompiles =
    "JAX compiles a program for each new shape or function, and keeps it. Pad inputs to a few "
    "shapes, and call jit once, outside the loop. JAX_LOG_COMPILES=1 lists each compilation.";

// The first that fits is the cure.
// clang-format off
constexpr auto kIdioms = std::to_array<Idiom>({
    {Sign::kKeeper, "matplotlib._pylab_helpers", nullptr,
     "Call plt.close(figure) when you are done with each figure: pyplot keeps them all until then."},
    {Sign::kKeeper, "torchmetrics.", nullptr,
     "Call reset() on the metric after each compute(): until then it keeps all that update() was "
     "given."},
    {Sign::kKeeper, "itertools.cycle", nullptr,
     "itertools.cycle keeps every item of its first pass. Loop instead: `while True: yield from "
     "loader`."},
    {Sign::kKeeper, "multiprocessing.pool.IMap", nullptr,
     "Pool.imap does not wait for its reader, and keeps every result until it is read. Give imap a "
     "slice of the input at a time, or use fewer workers."},
    {Sign::kKeeper, "logging.Logger", nullptr,
     "Add each handler once, or call removeHandler() and close() when you are done with it."},
    {Sign::kStack, "/PIL/Image.py", &resources::kFd,
     "Image.open keeps its file open until the pixels are read. Call load() on each image, or keep "
     "its path and open it when you need it."},
    {Sign::kKept, "h5py.", &resources::kFd,
     "An h5py dataset or group keeps its file open. Keep its data, as `dataset[()]` gives it, and "
     "close the file."},
    {Sign::kStack, "/tensorboardX/", &resources::kThread,
     "Make one SummaryWriter and reuse it. If you do close each, upgrade tensorboardX: in old "
     "versions close() leaves the thread running."},
    {Sign::kStack, "/tensorboard/", &resources::kThread, kOneWriter},
    {Sign::kStack, "/tensorboard/", &resources::kFd, kOneWriter},
    {Sign::kStack, "/transformers/trainer_pt_utils.py", &resources::kTensor,
     "Trainer joins every batch's logits on the GPU for compute_metrics. Set eval_accumulation_steps, "
     "or shrink them first with preprocess_logits_for_metrics."},
    {Sign::kStack, "/transformers/cache_utils.py", &resources::kTensor,
     "generate() keeps the keys and values of every token. Generate fewer sequences at once or fewer "
     "tokens, or pass cache_implementation=\"offloaded\"."},
    {Sign::kUnkept, "/jax/_src/compiler.py", nullptr, kJaxCompiles},
    {Sign::kUnkept, "/jax/_src/interpreters/mlir.py", nullptr, kJaxCompiles},
    {Sign::kUnkept, "/torch/_dynamo/convert_frame.py", nullptr,
     "torch.compile keeps compiling, and keeps each result. Compile once, outside the loop, and pad "
     "inputs to a few shapes or pass dynamic=True. TORCH_LOGS=recompiles tells why it does."},
    {Sign::kUnkept, "/libarrow.so", &resources::kMapping,
     "Arrow's pool keeps what tables have given back. If you keep no tables, call "
     "pyarrow.default_memory_pool().release_unused(), or set ARROW_DEFAULT_MEMORY_POOL=system."},
});
// clang-format on

bool Fits(const Idiom& idiom, const Holder& holder, const std::vector<Frame>& frames) {
  if (idiom.resource != nullptr && *idiom.resource != holder.resource) return false;
  const auto has = [&](const std::string& text) { return text.find(idiom.pattern) != text.npos; };
  const inspect::Keeper& keeper = holder.kept_by ? holder.kept_by->keeper : inspect::Keeper();
  switch (idiom.sign) {
    case Sign::kKeeper:
      return has(keeper.type) || has(keeper.owner) ||
             std::ranges::any_of(keeper.types_on_path, has);
    case Sign::kKept:
      return has(keeper.element_type) || std::ranges::any_of(keeper.types_kept, has);
    case Sign::kUnkept:
      if (holder.kept_by && !holder.kept_by->of_library) return false;
      break;
    case Sign::kStack:
      break;
  }
  return std::ranges::any_of(frames,
                             [&](const Frame& at) { return has(at.file) || has(at.module); });
}

}  // namespace

const Idiom* IdiomOf(const Blame& blame, const Holder& holder) {
  const std::vector<Frame> frames = blame.FramesOf(holder.stack);
  const auto idiom =
      std::ranges::find_if(kIdioms, [&](const Idiom& row) { return Fits(row, holder, frames); });
  return idiom != kIdioms.end() ? &*idiom : nullptr;
}

}  // namespace gputrace
