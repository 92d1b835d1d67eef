#include "support/scale.hpp"

#include <algorithm>
#include <cstdlib>
#include <string>

namespace plait::testing {

int case_count(int usual) {
#ifdef PLAIT_SANITIZED
  usual /= 4;
#endif
  const char* scale = std::getenv("PLAIT_TEST_SCALE");
  return std::max(1, static_cast<int>(usual * (scale ? std::stod(scale) : 1)));
}

}  // namespace plait::testing
