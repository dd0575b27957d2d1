# How many inputs each fuzzer tries in the suite.
fuzzers = {
  'connections': 3000,
  'control': 600,
  'frames': 20000,
  'packets': 3000,
  'rings': 3000,
  'yaml': 2000,
}

fuzz_support = static_library(
  'fuzz_support',
  'client.cc',
  'host.cc',
  'input.cc',
  dependencies: transport,
)

fuzz_programs = []
foreach name, runs : fuzzers
  fuzz_programs += executable(
    name,
    name + '.cc',
    link_args: ['-fsanitize=fuzzer', '-Wl,--wrap=getrandom,--wrap=dlopen'],
    link_with: fuzz_support,
    dependencies: [daemon, simulator],
  )
  test(
    'fuzz_' + name,
    find_program('run'),
    args: [fuzz_programs[-1], '-seed=1', '-runs=@0@'.format(runs)],
    timeout: 600,
  )
endforeach

alias_target('fuzzers', fuzz_programs)
