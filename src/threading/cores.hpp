// Which core a thread runs on.
#pragma once

namespace plait::threading {

// Negative if it is not known.
int current_core();

// Moves this thread to another of the cores that it may use, and leaves that choice as it was.
// Returns false if there is no other.
bool leave_core(int core);

}  // namespace plait::threading
