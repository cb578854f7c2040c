#include "tools/symbolize/ownership.h"

#include <algorithm>
#include <initializer_list>

namespace gputrace {
namespace {

constexpr auto kNone = std::string_view::npos;

bool StartsWithAny(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return text.starts_with(prefix); });
}

bool ContainsAny(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](auto part) { return text.find(part) != kNone; });
}

}  // namespace

std::string_view BaseName(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string_view PackageOf(std::string_view path) {
  for (const std::string_view folder : {"/site-packages/", "/dist-packages/"}) {
    const size_t at = path.rfind(folder);
    if (at == kNone) continue;
    const std::string_view rest = path.substr(at + folder.size());
    return rest.substr(0, rest.find_first_of("/."));
  }
  return {};
}

bool IsStandardLibrary(std::string_view path) {
  if (path.starts_with("<frozen ")) return true;
  if (!PackageOf(path).empty()) return false;
  for (const std::string_view folder : {"/lib/python3", "/lib64/python3"}) {
    const size_t at = path.rfind(folder);
    if (at == kNone) continue;
    const std::string_view rest = path.substr(at + folder.size());
    const size_t end = rest.find_first_not_of("0123456789.t");
    if (end != kNone && StartsWithAny(rest.substr(end), {"/", "zip/"})) return true;
  }
  return false;
}

bool IsUsersPython(std::string_view path) {
  if (path.starts_with('<')) return StartsWithAny(path, {"<ipython-input", "<python-input"});
  return !path.empty() && PackageOf(path).empty() && !IsStandardLibrary(path) &&
         !ContainsAny(path, {"/torchinductor_", "/.triton/"}) && BaseName(path) != "torchrun";
}

bool IsTypedIn(std::string_view path) { return path == "<string>" || path == "<stdin>"; }

bool IsInstalled(std::string_view path) {
  const bool system =
      StartsWithAny(path, {"/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/", "/nix/"}) &&
      !StartsWithAny(path, {"/usr/src/", "/usr/local/src/"});
  return system || !path.starts_with('/') || !PackageOf(path).empty() || IsStandardLibrary(path) ||
         ContainsAny(path, {"conda/", "conda3/", "forge3/", "mamba/", "/envs/"});
}

bool IsLoader(std::string_view library_path) {
  return StartsWithAny(BaseName(library_path), {"ld-linux", "ld-2."});
}

bool IsLanguageRuntime(std::string_view library_path) {
  return IsLoader(library_path) ||
         StartsWithAny(BaseName(library_path),
                       {"libc.so", "libc-", "libpthread", "libdl", "librt.", "librt-", "libstdc++",
                        "libc++", "libgcc_s", "libffi", "linux-vdso"});
}

bool IsRuntime(std::string_view library_path) {
  return IsLanguageRuntime(library_path) ||
         StartsWithAny(BaseName(library_path), {"libcuda.so", "libcudart"});
}

bool IsAllocator(std::string_view library_path) {
  return ContainsAny(BaseName(library_path), {"jemalloc", "tcmalloc", "mimalloc", "tbbmalloc"});
}

std::string OwnerOf(std::string_view path) {
  const std::string_view name = BaseName(path);
  for (const std::string_view library : {"cudnn", "cublas", "nccl", "dali", "rmm"}) {
    if (name.starts_with("lib") && name.substr(3).starts_with(library)) return std::string(library);
  }
  const std::string_view package = PackageOf(path);
  if (package == "torch" || StartsWithAny(name, {"libtorch", "libc10"})) return "pytorch";
  if (package.starts_with("cupy")) return "cupy";
  if (package.starts_with("jax") || ContainsAny(name, {"xla", "pjrt"})) return "xla";
  if (!package.empty() && package != "nvidia") return std::string(package);
  return std::string(name.substr(0, name.find(".so")));
}

}  // namespace gputrace
