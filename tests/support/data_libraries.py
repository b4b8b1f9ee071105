"""Libraries that open data and plugins at run time, for the tests of --include-data and --trace."""

from support.lab import contents, runpath
from support.packages import write

READS = """#include <stdio.h>
    int outer(void) { int n = -1; FILE *file = fopen(%s, "r"); if (file) fscanf(file, "%%d", &n); return n; }"""
#: `beside(name)` is a path relative to the library. With two copies of this library in a process, a plugin gives 22.
LOADS = """#define _GNU_SOURCE
    #include <dlfcn.h>
    #include <stdio.h>
    #include <string.h>
    int calls(void) { static int number; return ++number; }
    static char *beside(const char *name) {
        static char path[4096]; Dl_info self; dladdr(beside, &self);
        strcpy(strrchr(strcpy(path, self.dli_fname), '/') + 1, name); return path; }
    int outer(void) {
        calls(); void *plugin = dlopen(%s, RTLD_NOW); return plugin ? ((int (*)(void))dlsym(plugin, "run"))() : -1; }"""
_PLUGIN = "int calls(void), two(void); int run(void) { return 20 * calls() + two(); }"


def wheel_of(lab, library, **options):
    """A wheel whose value() is the library's outer()."""
    return lab.wheel(lab.extension("outer()", library, runpath(library.parent)), **options)


def with_data(lab, files=None, library="lib/libouter.so.1", folder="share/outer", **options):
    """A wheel that reads `table` in a folder of the build machine, and that folder. value() is 42."""
    folder = write(lab.build / folder, {"table": "42", **(files or {})})
    source = READS % f'"{folder}/table"' + f'const char *folder = "{folder}";'
    return wheel_of(lab, lab.library(library, source), **options), folder


def with_plugin(lab, place, opened_as):
    """A wheel that loads a plugin, and the plugin. It needs the library that opens it, and one more. value() is 42."""
    core = lab.library("lib/libouter.so.1", LOADS % opened_as, runpath("$ORIGIN"))
    two = lab.library("lib/libtwo.so.1", "int two(void) { return 2; }")
    return wheel_of(lab, core), lab.library(place, _PLUGIN, core, two, runpath(two.parent))


def shipped_data(wheel):
    """The names of the files in folders under pkg.libs."""
    return sorted(
        name.rpartition("/")[2] for name in contents(wheel) if name.startswith("pkg.libs/") and name.count("/") > 1
    )
