"""Ship the data, plugins and helper programs that libraries open at run time, and lead other paths to the user's own.

No DT_NEEDED entry names these files, so the core does not see them. The steps, in order:

1. `requests` reads --include-data and --exclude-data.
2. `scan` reads the paths and library names in each shipped binary's strings, and `parts` finds the paths that a
   library puts together. `settings` finds those that it learns from a file in /etc.
3. `finder` decides which of them are the library's own, and which belong to the user's system or are private.
   `ownership` and `locations` are the general rule, and `rules` is the table of exceptions.
4. `gather` lists the files under each path, with `files`, and then lays them out in the wheel. `optional` leaves out
   the plugins that are not worth their cost.
5. `selection` repeats those steps for the libraries that plugins need, and returns the extended graph. `review` reports
   what stayed behind, and `openers` tells which binaries open the rest.
6. `redirect` binds those binaries' file functions to a small library, which maps each path to the wheel's copy.

`trace` runs the wheel's tests to find paths that no string shows. `records` holds what the steps pass to each other.
"""
