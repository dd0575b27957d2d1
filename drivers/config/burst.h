#pragma once

#include "drivers/config/yaml.h"
#include "drivers/os/format.h"
#include "drivers/port/faults/loss_model.h"

namespace braid::yaml {

inline Field burst_field(std::string_view key, Burst& to) {
  return {key, [&to](const Value& value) {
            const std::optional<Burst> burst = Burst::parse(value.text());
            if (!burst) value.fail(format("expected {}", Burst::kExpected));
            to = *burst;
          }};
}

}  // namespace braid::yaml
