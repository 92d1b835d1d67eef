// A C host that builds a graph, and runs it on its own threads with its own scratchpad.
#include <plait/plait.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call)                              \
  if ((call) != PLAIT_OK) {                      \
    fprintf(stderr, "%s\n", plait_last_error()); \
    exit(1);                                     \
  }

enum { kWorkers = 3, kRows = 256, kWidth = 256 };

// ---- The host's pool: workers that share the tasks of one loop at a time.

typedef struct {
  pthread_t threads[kWorkers];
  pthread_mutex_t mutex;
  pthread_cond_t changed;
  void (*task)(void*, int);
  void* argument;
  int next, tasks, unfinished, stopping;
} Pool;

static void* work(void* context) {
  Pool* pool = context;
  pthread_mutex_lock(&pool->mutex);
  while (!pool->stopping) {
    if (pool->next == pool->tasks) {
      pthread_cond_wait(&pool->changed, &pool->mutex);
      continue;
    }
    const int index = pool->next++;
    pthread_mutex_unlock(&pool->mutex);
    pool->task(pool->argument, index);
    pthread_mutex_lock(&pool->mutex);
    if (--pool->unfinished == 0) pthread_cond_broadcast(&pool->changed);
  }
  pthread_mutex_unlock(&pool->mutex);
  return NULL;
}

static int thread_count(void* context) {
  (void)context;
  return kWorkers;
}

static int parallel_for(void* context, int tasks, void (*task)(void*, int), void* argument) {
  Pool* pool = context;
  pthread_mutex_lock(&pool->mutex);
  pool->task = task;
  pool->argument = argument;
  pool->next = 0;
  pool->tasks = pool->unfinished = tasks;
  pthread_cond_broadcast(&pool->changed);
  while (pool->unfinished > 0) pthread_cond_wait(&pool->changed, &pool->mutex);
  pthread_mutex_unlock(&pool->mutex);
  return 0;
}

static void stop(Pool* pool) {
  pthread_mutex_lock(&pool->mutex);
  pool->stopping = 1;
  pthread_cond_broadcast(&pool->changed);
  pthread_mutex_unlock(&pool->mutex);
  for (int i = 0; i < kWorkers; ++i) pthread_join(pool->threads[i], NULL);
}

// ---- y = ReLU(x w), where w is twice the identity.

static plait_graph* build_graph(void) {
  static float weights[kWidth][kWidth];
  for (int i = 0; i < kWidth; ++i) weights[i][i] = 2;
  enum { kX, kW, kProduct, kY };
  const int64_t x_shape[] = {kRows, kWidth}, w_shape[] = {kWidth, kWidth};
  const uint64_t operands[] = {kX, kW}, product[] = {kProduct}, y[] = {kY};

  plait_graph* graph = NULL;
  CHECK(plait_graph_create(&graph));
  CHECK(plait_graph_add_tensor(graph, &(plait_tensor_desc){kX, "x", PLAIT_F32, 2, x_shape}));
  CHECK(plait_graph_add_tensor(graph, &(plait_tensor_desc){kW, "w", PLAIT_F32, 2, w_shape}));
  CHECK(plait_graph_set_data(graph, kW, &(plait_bytes){weights, sizeof weights}));
  CHECK(plait_graph_add_op(graph, &(plait_op_desc){0, "dense", "MatMul", operands, 2, product, 1}));
  CHECK(plait_graph_add_op(graph, &(plait_op_desc){1, "relu", "ReLU", product, 1, y, 1}));
  return graph;
}

int main(void) {
  static Pool pool = {.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
  for (int i = 0; i < kWorkers; ++i) {
    if (pthread_create(&pool.threads[i], NULL, work, &pool) != 0) return 1;
  }
  plait_runtime* runtime = NULL;
  const plait_threadpool callbacks = {&pool, thread_count, parallel_for};
  CHECK(plait_runtime_from_threadpool(&callbacks, &runtime));

  // Compiling asks the pool for its size once, and sizes the scratchpad from that.
  plait_graph* graph = build_graph();
  plait_plan* plan = NULL;
  plait_plan_info info;
  CHECK(plait_compile(graph, NULL, runtime, &plan));
  CHECK(plait_plan_get_info(plan, &info));
  plait_graph_destroy(graph);
  const plait_context context = {runtime, malloc(info.scratchpad_bytes + 1), info.scratchpad_bytes};

  static float x[kRows * kWidth], y[kRows * kWidth];
  for (int i = 0; i < kRows * kWidth; ++i) x[i] = (float)(i % 7 - 3);
  plait_tensor input = info.inputs[0].tensor, output = info.outputs[0].tensor;
  input.data = x;
  output.data = y;
  CHECK(plait_execute(plan, &input, 1, &output, 1, &context));

  int wrong = 0;
  for (int i = 0; i < kRows * kWidth; ++i) wrong += y[i] != (x[i] > 0 ? 2 * x[i] : 0);
  printf("nthr %d, scratchpad %lld bytes, %d wrong\n", info.nthr, (long long)info.scratchpad_bytes,
         wrong);

  free(context.scratchpad);
  plait_plan_destroy(plan);
  plait_runtime_destroy(runtime);
  stop(&pool);
  return wrong != 0;
}
