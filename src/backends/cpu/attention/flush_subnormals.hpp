// Treats subnormal floats as zero while it lives. The weights of far-off keys are often subnormal,
// and each would cost an x86 processor over a hundred cycles.
#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace plait::cpu::attention {

class FlushSubnormals {
 public:
  FlushSubnormals(const FlushSubnormals&) = delete;
#if defined(__x86_64__)
  FlushSubnormals() { _mm_setcsr(saved_ | kResultsAndOperands); }
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kResultsAndOperands = 0x8040;
  unsigned saved_ = _mm_getcsr();
#else
  FlushSubnormals() {}
#endif
};

}  // namespace plait::cpu::attention
