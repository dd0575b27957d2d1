# What a sanitized build adds to every target.
arguments = ['-gline-tables-only', '-fno-sanitize-recover=all']
add_project_arguments(arguments, language: ['c', 'cpp'])
add_project_arguments('-D_GLIBCXX_ASSERTIONS', language: 'cpp')

if cpp.get_id() == 'clang'
  add_project_arguments('-fpch-instantiate-templates', language: 'cpp')

  # The shims go into programs that were built without it, so the runtime is a shared library.
  runtime = run_command(cpp.cmd_array(), '-print-file-name=lib/linux', check: true).stdout().strip()
  add_project_link_arguments('-shared-libsan', '-Wl,-rpath,' + runtime, language: ['c', 'cpp'])
endif

# The fuzzers use the suite's objects, so that nothing is compiled twice.
if fuzzing
  add_project_arguments(
    '-fsanitize=fuzzer-no-link',
    '-fsanitize-coverage-allowlist=' + meson.current_source_dir() / 'fuzzed.txt',
    language: 'cpp',
  )
endif
