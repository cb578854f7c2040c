// Makes seeded random calls on several threads, which also start processes that do the same.
// Usage: random_calls SEED DEPTH [unseen-open|unseen-close|unseen-munmap]
#include <spawn.h>

#include "tests/library/random_calls/actor.h"

enum { kThreads = 4, kSteps = 1500, kChildrenPerThread = 2 };

pthread_rwlock_t no_fork = PTHREAD_RWLOCK_INITIALIZER;
static char* program;

struct Command {
  char seed[16];
  char depth[16];
  char* words[4];
};

static void Describe(struct Actor* actor, struct Command* command) {
  *command = (struct Command){.words = {program, command->seed, command->depth}};
  sprintf(command->seed, "%d", Below(actor, 1 << 20));
  sprintf(command->depth, "%d", actor->depth - 1);
}

static void Exec(int way, char** words) {
  if (way == 0) execv(program, words);
  if (way == 1) execvpe(program, words, environ);
  if (way == 2) execle(program, program, words[1], words[2], NULL, environ);
  if (way == 3) fexecve(open(program, O_RDONLY | O_CLOEXEC), words, environ);
  syscall(SYS_execve, program, words, environ);
  abort();
}

static void Step(struct Actor* actor) {
  if (Below(actor, 3) != 0) {
    ChangeFds(actor);
    return;
  }
  pthread_rwlock_rdlock(&no_fork);
  ChangeMappings(actor);
  pthread_rwlock_unlock(&no_fork);
}

static pid_t Fork(struct Actor* actor, char** words) {
  pthread_rwlock_wrlock(&no_fork);
  const pid_t child = fork();
  if (child != 0) {
    pthread_rwlock_unlock(&no_fork);
    return child;
  }
  pthread_rwlock_init(&no_fork, NULL);
  for (int steps = Below(actor, 200); steps > 0; --steps) Step(actor);
  Testify();
  if (Below(actor, 2) == 0) Exec(Below(actor, 3), words);
  _exit(0);
}

static pid_t Vfork(int way, int first_closed, char** words) {
  const pid_t child = vfork();
  if (child == 0) {
    closefrom(first_closed);
    Exec(way, words);
  }
  return child;
}

static pid_t Spawn(char** words) {
  pid_t child = 0;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, 7, "/dev/null", O_RDONLY, 0);
  CHECK(posix_spawn(&child, program, &actions, NULL, words, environ) == 0);
  posix_spawn_file_actions_destroy(&actions);
  return child;
}

static void StartChild(struct Actor* actor) {
  struct Command command;
  Describe(actor, &command);
  // Too few children are started to leave it to chance whether any is forked.
  const int way = actor->index == 0 ? 2 : Below(actor, 4);
  if (way == 0) AwaitSuccess(Spawn(command.words));
  if (way == 1) AwaitSuccess(Vfork(Below(actor, 5), 3 + Below(actor, 60), command.words));
  if (way >= 2) AwaitSuccess(Fork(actor, command.words));
}

static void* Act(void* argument) {
  struct Actor* actor = argument;
  for (int step = 0; step < kSteps; ++step) {
    Step(actor);
    if (actor->depth > 0 && (step + 100) % (kSteps / kChildrenPerThread) == 0) StartChild(actor);
  }
  return NULL;
}

static void Cheat(const char* how) {
  if (strcmp(how, "unseen-open") == 0) OpenUnseen("/dev/null", O_RDONLY);
  if (strcmp(how, "unseen-close") == 0) Unseen(SYS_close, OpenNull(), 0, 0);
  if (strcmp(how, "unseen-munmap") == 0) {
    void* page = mmap(NULL, kPage, kProtection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    Unseen(SYS_munmap, (long)page, kPage, 0);
  }
}

int main(int argc, char** argv) {
  CHECK(argc >= 3);
  program = argv[0];
  struct Actor first = {.seed = atoi(argv[1]), .depth = atoi(argv[2])};
  if (Below(&first, 3) == 0) closefrom(3 + Below(&first, 40));

  struct Actor actors[kThreads];
  pthread_t threads[kThreads];
  for (int i = 0; i < kThreads; ++i) {
    actors[i] = (struct Actor){.seed = rand_r(&first.seed), .index = i, .depth = first.depth};
    CHECK(pthread_create(&threads[i], NULL, Act, &actors[i]) == 0);
  }
  for (int i = 0; i < kThreads; ++i) CHECK(pthread_join(threads[i], NULL) == 0);
  if (argc > 3) Cheat(argv[3]);
  Testify();
  if (first.depth > 0) {
    struct Command command;
    Describe(&first, &command);
    Exec(Below(&first, 3), command.words);
  }
}
