#pragma once

#include "drivers/config/command_line.h"

namespace braid::cli {

void define_status(CLI::App& app);   // status, top
void define_planes(CLI::App& app);   // ping, drain, undrain
void define_capture(CLI::App& app);  // capture
void define_service(CLI::App& app);  // reload, retire

}  // namespace braid::cli
