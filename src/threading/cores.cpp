#include "threading/cores.hpp"

#include <sched.h>

namespace plait::threading {

int current_core() { return sched_getcpu(); }

bool leave_core(int core) {
  cpu_set_t allowed;
  if (core < 0 || core >= CPU_SETSIZE || sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    return false;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  return CPU_COUNT(&others) > 0 && sched_setaffinity(0, sizeof others, &others) == 0 &&
         sched_setaffinity(0, sizeof allowed, &allowed) == 0;
}

}  // namespace plait::threading
