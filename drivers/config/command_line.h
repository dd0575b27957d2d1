// What every command's definition shares. CLI11 is slow to compile, so a folder includes this
// header only from its command_line.cc.
#pragma once

#include <CLI/CLI.hpp>
#include <memory>

#include "drivers/config/units.h"
#include "drivers/os/error.h"
#include "drivers/os/format.h"

namespace braid::cli {

/// Adds a command that calls `action(options)`. Returns the command and its options, so that the
/// caller can bind flags to them.
template <class Options, class Action>
std::pair<CLI::App&, Options&> add_command(CLI::App& parent, const char* name, const char* purpose,
                                           Action action) {
  const auto options = std::make_shared<Options>();
  CLI::App* command = parent.add_subcommand(name, purpose);
  command->callback([options, action] { action(*options); });
  return {*command, *options};
}

/// Adds an option whose text `parse` converts. If `parse` returns nullopt, the error message says
/// that the option takes `expected`.
template <class Target, class Parser>
CLI::Option* add_parsed(CLI::App& command, const char* name, Target& target, Parser parse,
                        const char* expected, const char* purpose) {
  const auto store = [=, &target](const std::string& text) {
    const auto value = parse(text);
    if (!value) throw UsageError(format("{} takes {}, not '{}'", name, expected, text));
    target = *value;  // NOLINT(bugprone-optional-value-conversion): some targets are plain.
  };
  return command.add_option_function<std::string>(name, store, purpose);
}

template <class Target>
void add_time(CLI::App& command, const char* name, Target& target, const char* purpose) {
  add_parsed(command, name, target, parse_time, "a time such as 50us or 2ms", purpose)
      ->type_name("TIME");
}

/// Adds the last positional: a program and its arguments, each exactly as it was given.
inline CLI::Option* add_words(CLI::App& command, std::vector<std::string>& words,
                              const char* purpose) {
  command.positionals_at_end();
  // An option that takes extra arguments splits a word in square brackets, such as "[ -e a,b ]".
  // This one instead expects more words than there can be, and accepts fewer.
  constexpr int kCountless = 1 << 28;
  return command.add_option("COMMAND", words, purpose)
      ->type_size(kCountless)
      ->allow_extra_args(false)
      ->take_all();
}

/// Checks a range, and does not show it in --help.
template <class Integer>
CLI::Validator within(Integer least, Integer most) {
  return CLI::Range(least, most).description("");
}

/// Makes a subcommand compulsory. CLI11's own check would hide the error that names a misspelt one.
inline void require_command(CLI::App& parent) {
  parent.require_subcommand(0, 1);
  parent.callback([&parent] {
    if (parent.get_subcommands().empty()) throw CLI::RequiredError("A command");
  });
}

}  // namespace braid::cli
