// Usage: bench_dormant CUDNN_LIBRARY CUDART_LIBRARY NCCL_LIBRARY.
// Times hooked calls against the same calls made past the hooks, in alternating batches. Prints a
// name, the plain time and the added time in nanoseconds, each as the median over the batches.
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { kBatches = 2001, kCalls = 500 };

typedef struct {
  int (*open)(const char*, int, ...);
  int (*close)(int);
  ssize_t (*write)(int, const void*, size_t);
  void* (*mmap)(void*, size_t, int, int, int, off_t);
  int (*munmap)(void*, size_t);
  void* (*malloc)(size_t);
  void (*free)(void*);
  int (*create)(void**);
  int (*destroy)(void*);
  int (*cuda_malloc)(void**, size_t);
  int (*all_reduce)(const void*, void*, size_t, int, int, void*, void*);
} Functions;

static int sink;
static Functions real;
static Functions hooked;

static void OpenAndClose(const Functions* f) { f->close(f->open("/", O_PATH)); }
static void Write(const Functions* f) { f->write(sink, "", 0); }
static void MallocAndFree(const Functions* f) { f->free(f->malloc(64)); }

static void MapAndUnmap(const Functions* f) {
  f->munmap(f->mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
}

static void CreateAndDestroy(const Functions* f) {
  void* descriptor = NULL;
  f->create(&descriptor);
  f->destroy(descriptor);
}

// These two are refused at once. Work that succeeds takes too long for nanoseconds to show.
static void CudaMalloc(const Functions* f) { f->cuda_malloc(NULL, 1); }
static void AllReduce(const Functions* f) { f->all_reduce(NULL, NULL, 0, 0, 0, NULL, NULL); }

static double Time(void (*work)(const Functions*), const Functions* functions) {
  struct timespec from;
  struct timespec to;
  clock_gettime(CLOCK_MONOTONIC, &from);
  for (int i = 0; i < kCalls; ++i) work(functions);
  clock_gettime(CLOCK_MONOTONIC, &to);
  return (double)((to.tv_sec - from.tv_sec) * 1000000000 + to.tv_nsec - from.tv_nsec) / kCalls;
}

static int Order(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static double Median(double* values) {
  qsort(values, kBatches, sizeof *values, Order);
  return values[kBatches / 2];
}

static Functions In(void* library) {
  return (Functions){dlsym(library, "open"), dlsym(library, "close"),  dlsym(library, "write"),
                     dlsym(library, "mmap"), dlsym(library, "munmap"), dlsym(library, "malloc"),
                     dlsym(library, "free")};
}

// A look-up by version has no hook, and finds in the global scope what a linked caller would.
static Functions WithCuda(Functions functions, void* cudnn, void* cudart) {
  functions.create = dlvsym(cudnn, "cudnnCreateTensorDescriptor", "libcudnn.so.9");
  functions.destroy = dlvsym(cudnn, "cudnnDestroyTensorDescriptor", "libcudnn.so.9");
  functions.cuda_malloc = dlvsym(cudart, "cudaMalloc", "libcudart.so.13");
  return functions;
}

static void Compare(const char* name, int calls, void (*work)(const Functions*)) {
  static double plain[kBatches];
  static double added[kBatches];
  for (int i = 0; i < kBatches; ++i) {
    const double first = Time(work, i % 2 ? &real : &hooked);
    const double second = Time(work, i % 2 ? &hooked : &real);
    plain[i] = i % 2 ? first : second;
    added[i] = i % 2 ? second - first : first - second;
  }
  printf("%s %f %f\n", name, Median(plain) / calls, Median(added) / calls);
}

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  void* cudnn = dlopen(argv[1], RTLD_NOW);
  void* cudart = dlopen(argv[2], RTLD_NOW);
  void* nccl = dlopen(argv[3], RTLD_NOW);
  if (cudnn == NULL || cudart == NULL || nccl == NULL) return 1;
  void* libc = dlopen("libc.so.6", RTLD_NOW);
  real = WithCuda(In(libc), cudnn, cudart);
  hooked = WithCuda(In(RTLD_DEFAULT), RTLD_DEFAULT, RTLD_DEFAULT);
  void* (*real_dlsym)(void*, const char*) = dlsym(libc, "dlsym");
  real.all_reduce = real_dlsym(nccl, "ncclAllReduce");
  hooked.all_reduce = dlsym(nccl, "ncclAllReduce");
  if (real.close == hooked.close || real.create == hooked.create ||
      real.cuda_malloc == hooked.cuda_malloc || real.all_reduce == hooked.all_reduce)
    abort();

  sink = open("/dev/null", O_WRONLY);
  Compare("open+close", 2, OpenAndClose);
  Compare("mmap+munmap", 2, MapAndUnmap);
  Compare("write", 1, Write);
  Compare("malloc+free", 2, MallocAndFree);
  Compare("cuDNN", 2, CreateAndDestroy);
  Compare("cudaMalloc", 1, CudaMalloc);
  Compare("ncclAllReduce", 1, AllReduce);
  return 0;
}
