// And the tests that start programs.

#include <gmock/gmock.h>

#include "config/precompiled/programs.h"
