// And those that most files above the engine add.

#include <fmt/format.h>

#include <atomic>
#include <deque>
#include <filesystem>
#include <future>
#include <map>
#include <mutex>
#include <random>
#include <set>
#include <thread>

#include "config/precompiled/engine.h"
