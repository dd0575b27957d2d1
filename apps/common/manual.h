// A program's manual page, made from the definitions that its --help comes from.
#pragma once

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <CLI/CLI.hpp>
#include <string>

#include "drivers/os/format.h"

namespace braid::manual {

inline std::string escaped(const std::string& text) {
  return "\\&" + absl::StrReplaceAll(text, {{"\\", "\\e"}, {"-", "\\-"}, {"\n", "\n.br\n\\&"}});
}

/// An option with no group is hidden from --help, and so from the manual too.
inline std::string options_of(const CLI::App& command) {
  std::string text;
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_group().empty()) continue;
    if (option == command.get_help_ptr() && command.get_parent() != nullptr) continue;
    text += format(".TP\n\\fB{}\\fR", escaped(option->get_name(option->get_positional())));
    if (option->nonpositional() && option->get_expected_max() > 0) {
      text += format(" \\fI{}\\fR", escaped(option->get_type_name()));
    }
    text += format("\n{}.\n", escaped(option->get_description()));
    if (option->get_required()) text += "Required.\n";
    if (option->get_expected_max() > 0 && !option->get_default_str().empty()) {
      text += format("By default {}.\n", escaped(option->get_default_str()));
    }
  }
  return text;
}

inline std::string commands_of(const CLI::App& parent, const std::string& prefix) {
  std::string text;
  for (const CLI::App* command : parent.get_subcommands({})) {
    const std::string name = prefix + ' ' + command->get_name();
    text += format(".SS {}\n{}.\n", escaped(name), escaped(command->get_description()));
    text += options_of(*command) + commands_of(*command, name);
  }
  return text;
}

inline std::string page_of(const CLI::App& app, int section) {
  const std::string& name = app.get_name();
  const std::string commands = commands_of(app, name);
  return format(".TH {} {} \"\" \"Braid " BRAID_VERSION
                "\"\n"
                ".SH NAME\n{} \\- {}\n"
                ".SH SYNOPSIS\n.B {}\n{}[\\fIOPTION\\fR]...\n"
                ".SH DESCRIPTION\n{}\n"
                ".SH OPTIONS\n{}{}{}"
                ".SH EXIT STATUS\n0 for success, 1 for failure, and 2 for a wrong call or file.\n"
                ".SH SEE ALSO\n.BR {},\n.BR braidd.yaml (5),\n.BR braid\\-operating (7)\n",
                absl::AsciiStrToUpper(name), section, name, app.get_description(), name,
                commands.empty() ? "" : "\\fICOMMAND\\fR ", escaped(app.get_footer()),
                options_of(app), commands.empty() ? "" : ".SH COMMANDS\n", commands,
                name == "braid" ? "braidd (8)" : "braid (1)");
}

}  // namespace braid::manual
