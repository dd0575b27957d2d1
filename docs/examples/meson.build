# Built against the ordinary libibverbs, as a user would. The tests run them.
examples = [
  executable('tags', 'tags.c', include_directories: includes, dependencies: libibverbs),
  shared_module('queue_limit', 'queue_limit.c', include_directories: includes),
]
