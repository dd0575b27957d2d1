imitated = get_option('imitate')
if libibverbs.found()
  imitated += libibverbs.get_variable('libdir') / 'libibverbs.so.1'
endif
private_symbols = custom_target(
  output: ['private.c', 'private.map'],
  command: [find_program('symbols/private-symbols'), '@OUTPUT@', imitated],
  depend_files: 'symbols/private-symbols.txt',
)

copier_sources = files(
  'copier/copier.cc',
  'copier/copy_group.cc',
  'copier/gpu_copies.cc',
  'copier/gpu_memory.cc',
  'copier/guarded_copy.cc',
  'copier/host_copies.cc',
  'gpu/allocation_table.cc',
)

verbs_library = {
  'sources': daemon_client + copier_sources + [private_symbols[0]] + files(
    '../../../transport/base/reduction.cc',
    '../common/event_source.cc',
    'address.cc',
    'context.cc',
    'cq.cc',
    'events.cc',
    'extensions.cc',
    'gpu/cuda.cc',
    'job_variables.cc',
    'mr.cc',
    'mr/backing_file.cc',
    'mr/descriptor_index.cc',
    'mr/memory_map.cc',
    'names.cc',
    'orphan.cc',
    'poll.cc',
    'post.cc',
    'post_extended.cc',
    'qp_setup.cc',
    'query.cc',
    'srq.cc',
    'symbols/unsupported.c',
    'unsupported_operations.cc',
  ),
  'link_args': shim_link_arguments + [
    '-Wl,--version-script=' + meson.current_source_dir() / 'symbols/libibverbs.map',
    '-Wl,--version-script=' + private_symbols[1].full_path(),
  ],
  'link_depends': [files('symbols/libibverbs.map'), private_symbols[1]],
}
