"""Ship the data, plugins and certificates that libraries open by path at run time (--include-data, --trace).

No DT_NEEDED entry names these files, so the core does not see them. The steps, in order:

1. `scan` reads the paths and library names in each shipped binary's strings.
2. `ownership` decides which of them are the library's own, and which belong to the user's system or are private.
   `rules` is the table of exceptions.
3. `gather` lists the files under each path, with `files`, and then lays them out in the wheel.
4. `selection` repeats those steps for the libraries that plugins need, and returns the extended graph.
5. `redirect` binds the binaries' file functions to a small library, which maps each path to the wheel's copy.

`unshipped` warns of what the first two steps find and the wheel does not provide. `trace` runs the wheel's tests to
find paths that no string shows. `records` holds what the steps pass to each other.
"""
