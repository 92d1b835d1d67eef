// What libplait_tbb.so exports. Nothing in it throws.
#pragma once

namespace plait::threading {

// A null arena is the one that the calling thread is in.
struct TbbPlugin {
  void* (*create_arena)(int threads);  // Null on failure.
  void (*destroy_arena)(void* arena);
  int (*current_concurrency)();
  bool (*parallel_for)(void* arena, int tasks, void (*task)(void* argument, int index),
                       void* argument);
};

}  // namespace plait::threading
