// How many cases a seeded property test draws.
#pragma once

namespace plait::testing {

// `usual`, or fewer under a sanitizer. PLAIT_TEST_SCALE multiplies it, for a longer search.
int case_count(int usual);

}  // namespace plait::testing
