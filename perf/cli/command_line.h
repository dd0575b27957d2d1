#pragma once

#include "drivers/config/command_line.h"

namespace braid::cli {

void define_sweep(CLI::App& app);
void define_sim(CLI::App& app);

}  // namespace braid::cli
