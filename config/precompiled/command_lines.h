// And the files that define commands and their options.

#include <CLI/CLI.hpp>

#include "config/precompiled/programs.h"
