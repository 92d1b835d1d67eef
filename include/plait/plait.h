// Plait's C interface: describe or load a graph, compile it to a plan, execute the plan.
//
// A function that can fail returns a status, and plait_last_error() then gives the cause. Handles
// are independent: a plan outlives its graph, options and runtime. Any number of threads may use a
// const handle at once. Pointers that a query hands back last until their handle is changed or
// destroyed. Strides count elements. Strings are UTF-8.
#ifndef PLAIT_PLAIT_H_
#define PLAIT_PLAIT_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define PLAIT_API extern "C" __attribute__((visibility("default")))
#else
#define PLAIT_API __attribute__((visibility("default")))
#endif

// ---- Statuses

typedef enum plait_status {
  PLAIT_OK,
  PLAIT_INVALID_INPUT,  // A graph, file or argument is wrong.
  PLAIT_UNSUPPORTED,    // Well formed, but Plait or this device cannot do it.
  PLAIT_OUT_OF_MEMORY,
  PLAIT_IO_ERROR,
  PLAIT_RUNTIME_ERROR  // A threading runtime, a device or a library failed.
} plait_status;

// The message of the calling thread's last failure.
PLAIT_API const char* plait_last_error(void);
PLAIT_API const char* plait_version(void);
// Releases text or bytes that a function has returned through a `char**` or `void**`.
PLAIT_API void plait_free(void* memory);

// ---- Tensors

typedef int32_t plait_dtype;
enum {
  PLAIT_DTYPE_UNKNOWN,  // To be inferred.
  PLAIT_F32,
  PLAIT_BF16,
  PLAIT_F16,
  PLAIT_F8_E4M3,
  PLAIT_F8_E5M2,
  PLAIT_S64,
  PLAIT_S32,
  PLAIT_S8,
  PLAIT_U8,
  PLAIT_S4,  // Two 4-bit elements share a byte, the first in its low half.
  PLAIT_U4,
  PLAIT_BOOLEAN  // One byte, 0 or 1.
};
// As in graph files: "f32", "bf16" and so on. "undef" for any other value.
PLAIT_API const char* plait_dtype_name(plait_dtype dtype);
PLAIT_API plait_status plait_dtype_parse(const char* name, plait_dtype* dtype);

// The caller's memory, and what it holds.
typedef struct plait_tensor {
  void* data;     // Element (0, ..., 0), aligned to its size unless it is an input on the CPU.
  int64_t bytes;  // How many may be accessed from `data` on.
  plait_dtype dtype;
  int32_t rank;
  const int64_t* shape;
  const int64_t* strides;  // Null for row-major.
} plait_tensor;

// The bytes that a tensor of this type, shape and strides spans. `data` and `bytes` are not read.
PLAIT_API plait_status plait_tensor_span(const plait_tensor* tensor, int64_t* bytes);
// Copies between host tensors of one shape, converting strides and type.
PLAIT_API plait_status plait_tensor_copy(const plait_tensor* from, const plait_tensor* to);

// Bytes that Plait is to keep. They are copied unless `borrowed`, in which case they must stay
// valid and unchanged until `release(context)` is called: once, on any thread, even if the call
// that took them fails. Without `release`, that is until every handle made from them is destroyed.
typedef struct plait_bytes {
  const void* data;
  int64_t size;
  int32_t borrowed;
  void (*release)(void* context);
  void* context;
} plait_bytes;

// A memory-mapped safetensors file. Its tensors are row-major and read-only.
typedef struct plait_tensor_file plait_tensor_file;
PLAIT_API plait_status plait_tensor_file_load(const char* path, plait_tensor_file** file);
PLAIT_API plait_status plait_tensor_file_count(const plait_tensor_file* file, size_t* count);
PLAIT_API plait_status plait_tensor_file_get(const plait_tensor_file* file, size_t index,
                                             const char** name, plait_tensor* tensor);
PLAIT_API void plait_tensor_file_destroy(plait_tensor_file* file);
// Writes host tensors of any strides, atomically. 4-bit elements are widened to 8 bits.
PLAIT_API plait_status plait_tensor_file_save(const char* path, const char* const* names,
                                              const plait_tensor* tensors, size_t count);

// ---- Graphs

typedef struct plait_graph plait_graph;

enum { PLAIT_UNKNOWN_RANK = -1 };
enum {
  PLAIT_VARIABLE,
  PLAIT_CONSTANT,  // A hint. Until it is given data, the tensor is an input like any other.
  PLAIT_HOST_SCALAR
};

// A formula stands for an integer that depends on named dimensions, as in "max(1, seq - 1) * 64".
// It has integers, names, brackets, + - * / % (which round down; // is /), min and max. In each
// `formulas` array, which may be null, an entry that is not null overrides the number in its place.
typedef struct plait_tensor_desc {
  uint64_t id;
  const char* name;  // May be null.
  plait_dtype dtype;
  int32_t rank;  // The type and shape of a tensor that an op produces may be left unknown.
  const int64_t* shape;
  const int64_t* strides;  // Null for row-major.
  const char* const* shape_formulas;
  const char* const* stride_formulas;
  int32_t property;
} plait_tensor_desc;

enum {
  PLAIT_ATTRIBUTE_BOOL,    // integers[0]
  PLAIT_ATTRIBUTE_INT,     // integers[0]
  PLAIT_ATTRIBUTE_INTS,    // `count` integers
  PLAIT_ATTRIBUTE_REAL,    // reals[0]
  PLAIT_ATTRIBUTE_REALS,   // `count` reals
  PLAIT_ATTRIBUTE_STRING,  // `string`
};
typedef struct plait_attribute {
  const char* name;
  int32_t type;
  size_t count;
  const int64_t* integers;
  const double* reals;
  const char* string;
  const char* const* formulas;  // For INT and INTS.
} plait_attribute;

typedef struct plait_op_desc {
  uint64_t id;
  const char* name;  // May be null.
  const char* kind;  // Such as "MatMul". A kind that Plait lacks is left to the host.
  const uint64_t* inputs;
  size_t input_count;
  const uint64_t* outputs;
  size_t output_count;
  const plait_attribute* attributes;
  size_t attribute_count;
} plait_op_desc;

typedef struct plait_dimension {
  const char* name;
  int64_t min, max;
  int64_t example;  // The value at which a graph is checked, partitioned and explained.
} plait_dimension;

PLAIT_API plait_status plait_graph_create(plait_graph** graph);
// Reads a oneDNN Graph JSON file, or the graph of an artifact.
PLAIT_API plait_status plait_graph_load(const char* path, plait_graph** graph);
PLAIT_API plait_status plait_graph_parse(const char* json, size_t size, plait_graph** graph);
PLAIT_API void plait_graph_destroy(plait_graph* graph);

// Describes a tensor, or describes it anew. One that an op produces needs no description.
PLAIT_API plait_status plait_graph_add_tensor(plait_graph* graph, const plait_tensor_desc* tensor);
// Ops and tensors may come in any order.
PLAIT_API plait_status plait_graph_add_op(plait_graph* graph, const plait_op_desc* op);
// Gives a described tensor its contents, in host memory and laid out by its strides. It stops being
// an input, and plans may fold and pack it.
PLAIT_API plait_status plait_graph_set_data(plait_graph* graph, uint64_t tensor,
                                            const plait_bytes* data);
// Optional: a name that a formula uses is a dimension, from 0 up, without this.
PLAIT_API plait_status plait_graph_add_dimension(plait_graph* graph,
                                                 const plait_dimension* dimension);
// Optional. By default the inputs are the tensors that no op produces, in order of first use, and
// the outputs are those that no op reads or that feed an End op.
PLAIT_API plait_status plait_graph_set_ports(plait_graph* graph, const uint64_t* inputs,
                                             size_t input_count, const uint64_t* outputs,
                                             size_t output_count);
// The lowest precision allowed for f32 products: "strict", "tf32", "bf16", "f16" or "any".
PLAIT_API plait_status plait_graph_set_fpmath(plait_graph* graph, const char* mode,
                                              int32_t apply_to_integers);

// Queries check the graph, and see it with shapes inferred and dimensions at their example values.
typedef struct plait_graph_info {
  const plait_op_desc* ops;  // In topological order.
  size_t op_count;
  const uint64_t* inputs;
  size_t input_count;
  const uint64_t* outputs;
  size_t output_count;
  const plait_dimension* dimensions;
  size_t dimension_count;
  const char* fpmath;
} plait_graph_info;
PLAIT_API plait_status plait_graph_get_info(const plait_graph* graph, plait_graph_info* info);
PLAIT_API plait_status plait_graph_get_tensor(const plait_graph* graph, uint64_t id,
                                              plait_tensor_desc* tensor);

// ---- Partitions: the largest regions that Plait supports, and one for each op that it does not,
// in an order in which they can run.

typedef struct plait_partitions plait_partitions;
typedef struct plait_partition_info {
  int32_t supported;
  const char* reason;  // Why not; empty if it is.
  const uint64_t* ops;
  size_t op_count;
  const uint64_t* inputs;
  size_t input_count;
  const uint64_t* outputs;
  size_t output_count;
} plait_partition_info;

PLAIT_API plait_status plait_graph_partition(const plait_graph* graph,
                                             plait_partitions** partitions);
PLAIT_API plait_status plait_partitions_count(const plait_partitions* partitions, size_t* count);
PLAIT_API plait_status plait_partitions_get(const plait_partitions* partitions, size_t index,
                                            plait_partition_info* info);
// A partition as a graph of its own, to compile. Describe any input whose shape is still unknown.
PLAIT_API plait_status plait_partitions_extract(const plait_partitions* partitions, size_t index,
                                                plait_graph** graph);
PLAIT_API void plait_partitions_destroy(plait_partitions* partitions);

// ---- Threading runtimes. Wherever one is taken, null means a thread pool that the library shares.

typedef struct plait_runtime plait_runtime;

// The host's own pool. It gives `thread_count`, and either `parallel_for` or `submit`.
typedef struct plait_threadpool {
  void* context;
  // Asked when compiling without the nthr option, and never when executing.
  int (*thread_count)(void* context);
  // Calls task(argument, i) once for each i below `tasks`, in any order and on any threads, and
  // returns 0 when all have returned. Any other result fails the execution.
  int (*parallel_for)(void* context, int tasks, void (*task)(void* argument, int index),
                      void* argument);
  // Optional: whether the caller is one of the pool's workers. If so, Plait does the work itself.
  int (*in_parallel)(void* context);
  // Queues job(argument) to run once, at any later time, and returns 0. Plait works on the calling
  // thread too and never waits for a job that has not started, so a busy pool cannot deadlock it.
  int (*submit)(void* context, void (*job)(void* argument), void* argument);
} plait_threadpool;

// `kind` is "omp", "tbb", "threadpool" or "seq". With 0 threads, OpenMP and TBB follow the host's
// settings, and a thread pool has one thread for each CPU that the process may use.
PLAIT_API plait_status plait_runtime_create(const char* kind, int32_t threads,
                                            plait_runtime** runtime);
PLAIT_API plait_status plait_runtime_from_threadpool(const plait_threadpool* pool,
                                                     plait_runtime** runtime);
PLAIT_API plait_status plait_runtime_thread_count(const plait_runtime* runtime, int32_t* threads);
PLAIT_API void plait_runtime_destroy(plait_runtime* runtime);

// ---- Options. Wherever they are taken, null means the defaults, which come first here.
//   nthr       0 (ask the runtime), or 1 to 4096
//   device     cpu, cuda, cuda:N, reference
//   isa        best, baseline, avx2, avx512, avx512_bf16: a cap on the instruction set
//   attention  automatic, fused, decomposed
//   fuse       true, false
//   in_order   true, false: merge the steps of a single-path graph into shared parallel regions
//   profile    false, true: let executions time each step; turns in_order off
//   cache      true, false: use the program cache

typedef struct plait_options plait_options;
PLAIT_API plait_status plait_options_create(plait_options** options);
PLAIT_API plait_status plait_options_set(plait_options* options, const char* name,
                                         const char* value);
PLAIT_API void plait_options_destroy(plait_options* options);

// ---- Plans

typedef struct plait_plan plait_plan;

// Records nthr, from the options or else from `runtime`, which also folds the constants. If the
// graph has named dimensions, the plan is unbound: bind it to get one that executes.
PLAIT_API plait_status plait_compile(const plait_graph* graph, const plait_options* options,
                                     plait_runtime* runtime, plait_plan** plan);
// Gives the plan for these values, in the order of plait_plan_info.dimensions, through the cache.
PLAIT_API plait_status plait_plan_bind(const plait_plan* plan, const int64_t* values, size_t count,
                                       plait_runtime* runtime, plait_plan** bound);
// The same, with the values read from the shapes and strides of the inputs.
PLAIT_API plait_status plait_plan_bind_inputs(const plait_plan* plan, const plait_tensor* inputs,
                                              size_t count, plait_runtime* runtime,
                                              plait_plan** bound);
// Compiles a plan's graph again. Options that `changes` does not set keep their recorded values.
PLAIT_API plait_status plait_plan_replan(const plait_plan* plan, const plait_options* changes,
                                         plait_runtime* runtime, plait_plan** replanned);
// The graph that was compiled, with the dimensions that have been bound filled in.
PLAIT_API plait_status plait_plan_get_graph(const plait_plan* plan, plait_graph** graph);
PLAIT_API void plait_plan_destroy(plait_plan* plan);

typedef struct plait_port {
  uint64_t id;
  const char* name;     // The decimal id, for a tensor that has no name.
  plait_tensor tensor;  // What execute expects, with null data: copy it and set that.
} plait_port;

// An unbound plan describes its ports at the example values, and has no steps or scratchpad.
typedef struct plait_plan_info {
  const plait_port* inputs;
  size_t input_count;
  const plait_port* outputs;
  size_t output_count;
  const plait_dimension* dimensions;
  size_t dimension_count;
  int32_t executable;  // 0 until its dimensions are bound.
  int32_t nthr;
  const char* device;
  int64_t scratchpad_bytes;
  size_t step_count;
} plait_plan_info;
PLAIT_API plait_status plait_plan_get_info(const plait_plan* plan, plait_plan_info* info);

typedef struct plait_step_time {
  double start_us, duration_us;
} plait_step_time;

// Where one execution runs. All zeros, or null in its place, gives the defaults.
typedef struct plait_context {
  plait_runtime* runtime;
  void* scratchpad;  // On the plan's device. Null for one that the library keeps.
  int64_t scratchpad_bytes;
  void* stream;            // For a CUDA plan, the stream to queue on. Execute does not wait for it.
  plait_step_time* times;  // For a plan compiled to profile, room for each step's time; or null.
  size_t time_count;
} plait_context;

// Checks each tensor's type, shape, strides and size against its port, then starts at most nthr
// tasks. Outputs must not overlap inputs or each other. Any number of threads may execute one plan,
// each with its own scratchpad.
PLAIT_API plait_status plait_execute(const plait_plan* plan, const plait_tensor* inputs,
                                     size_t input_count, const plait_tensor* outputs,
                                     size_t output_count, const plait_context* context);

// ---- Reports. Release the text with plait_free.

typedef int32_t plait_format;
enum { PLAIT_FORMAT_TEXT, PLAIT_FORMAT_JSON, PLAIT_FORMAT_DOT };

// The steps, nthr, scratchpad and dispatch order, and why ops were not fused.
PLAIT_API plait_status plait_plan_explain(const plait_plan* plan, plait_format format, char** text);
// The same for each supported partition of a graph, with the reasons for the others.
PLAIT_API plait_status plait_graph_explain(const plait_graph* graph, const plait_options* options,
                                           plait_runtime* runtime, plait_format format,
                                           char** text);
// An execution's step times, as a table (TEXT) or as a Chrome and Perfetto trace (JSON).
PLAIT_API plait_status plait_plan_format_profile(const plait_plan* plan,
                                                 const plait_step_time* times, size_t count,
                                                 plait_format format, char** text);

// ---- Artifacts. Loading keeps the recorded nthr, whatever `runtime` has.

#define PLAIT_ARTIFACT_MAGIC "\x89PLAIT\r\n"  // The first 8 bytes.

// Atomic: afterwards `path` holds the old file or the new one.
PLAIT_API plait_status plait_plan_save(const plait_plan* plan, const char* path);
PLAIT_API plait_status plait_plan_save_memory(const plait_plan* plan, void** data, size_t* size);
// Maps the file, and reads the constants in place.
PLAIT_API plait_status plait_plan_load(const char* path, plait_runtime* runtime, plait_plan** plan);
// Borrowed bytes are read in place if they are aligned to 64.
PLAIT_API plait_status plait_plan_load_memory(const plait_bytes* bytes, plait_runtime* runtime,
                                              plait_plan** plan);

// ---- Caches

typedef int32_t plait_cache;
enum { PLAIT_PROGRAM_CACHE, PLAIT_KERNEL_CACHE };
typedef struct plait_cache_stats {
  int64_t hits, misses, evictions, entries, bytes, capacity_bytes;
} plait_cache_stats;

PLAIT_API plait_status plait_cache_get_stats(plait_cache cache, plait_cache_stats* stats);
PLAIT_API plait_status plait_cache_set_capacity(plait_cache cache, int64_t bytes);
// Drops the entries and zeroes the counts. Plans that are in use stay valid.
PLAIT_API plait_status plait_cache_clear(plait_cache cache);

// ---- Devices, named "cpu", "cuda" or "cuda:N".

PLAIT_API plait_status plait_device_count(size_t* count);
// The CPU comes first. Release the name with plait_free.
PLAIT_API plait_status plait_device_get(size_t index, char** device);

typedef int32_t plait_device_query;
enum {
  PLAIT_DEVICE_NAME,              // Text.
  PLAIT_DEVICE_INSTRUCTION_SETS,  // Text, separated by spaces.
  PLAIT_DEVICE_COMPUTE_UNITS,     // This and the rest are integers.
  PLAIT_DEVICE_MEMORY_BYTES,
  PLAIT_DEVICE_L1_CACHE_BYTES,
  PLAIT_DEVICE_L2_CACHE_BYTES,
  PLAIT_DEVICE_L3_CACHE_BYTES,
  PLAIT_DEVICE_MAX_WORK_GROUP_SIZE,
  PLAIT_DEVICE_MAX_THREADS_PER_COMPUTE_UNIT,
  PLAIT_DEVICE_QUERY_COUNT
};
// Such as "max_threads_per_compute_unit"; null for a value that is not a query.
PLAIT_API const char* plait_device_query_name(plait_device_query query);
// Both give PLAIT_UNSUPPORTED for a query that the device cannot answer, and PLAIT_INVALID_INPUT
// for a device that is not there.
PLAIT_API plait_status plait_device_query_integer(const char* device, plait_device_query query,
                                                  int64_t* value);
PLAIT_API plait_status plait_device_query_text(const char* device, plait_device_query query,
                                               char** text);

// Memory for hosts that have none of their own on the device. Copies wait until they are complete.
PLAIT_API plait_status plait_device_allocate(const char* device, int64_t bytes, void** memory);
PLAIT_API plait_status plait_device_free(const char* device, void* memory);
PLAIT_API plait_status plait_device_upload(const char* device, void* to, const void* from,
                                           int64_t bytes);
PLAIT_API plait_status plait_device_download(const char* device, void* to, const void* from,
                                             int64_t bytes);
// Waits for the work queued on `stream`, which may be null for the default one.
PLAIT_API plait_status plait_device_synchronize(const char* device, void* stream);

#endif  // PLAIT_PLAIT_H_
