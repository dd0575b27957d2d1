/* Stands for each of Braid's programs in the bundle. It starts the program of its own name with the
 * bundle's dynamic loader and libraries, and changes nothing that the program's children inherit.
 * It is not a script, because dash would drop the functions that bash exports, such as `module`. */

#define _GNU_SOURCE

#include <err.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char* joined(const char* first, const char* middle, const char* last) {
  char* text = NULL;
  if (asprintf(&text, "%s%s%s", first, middle, last) < 0) err(1, "asprintf");
  return text;
}

int main(int argc, char** argv) {
  char* self = realpath("/proc/self/exe", NULL);
  if (self == NULL) err(1, "cannot find its bundle: /proc/self/exe");
  const char* name = strrchr(self, '/') + 1;
  const char* directory = dirname(strdup(self));
  const int in_bin = strcmp(strrchr(directory, '/'), "/bin") == 0;
  const char* root = joined(directory, "/", in_bin ? ".." : "../..");

  /* The loader goes by the program's name, which is then the process's too. A program that is
   * beside the shims gets those, and the others get the real libibverbs. The former also keeps the
   * user's search path, last, since a container may have the GPU's driver only there. */
  const char* inherited = getenv("LD_LIBRARY_PATH");
  char* with_shims = "$ORIGIN/../braid:$ORIGIN";
  if (inherited != NULL && *inherited != '\0') with_shims = joined(with_shims, ":", inherited);
  char* before[] = {joined(root, "/libexec/", name),
                    "--library-path",
                    in_bin ? "$ORIGIN" : with_shims,
                    "--argv0",
                    argv[0],
                    joined(root, "/lib/braid-runtime/", name)};
  char** arguments = malloc(sizeof before + argc * sizeof *argv);
  if (arguments == NULL) err(1, "malloc");
  memcpy(mempcpy(arguments, before, sizeof before), argv + 1, argc * sizeof *argv);
  execv(arguments[0], arguments);
  err(1, "cannot run %s", arguments[0]);
}
