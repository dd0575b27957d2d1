// And the tests that run in one process.

#include <gmock/gmock.h>

#include <deque>
#include <random>

#include "config/precompiled/engine.h"
