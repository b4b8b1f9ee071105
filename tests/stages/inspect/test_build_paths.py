"""A CMake or pkg-config file that still points at a vendored library's place on the build machine is named."""

from support.lab import MODULE

STALE = {
    "pkg/targets.cmake": 'set_target_properties(pkg PROPERTIES INTERFACE_LINK_LIBRARIES "m;@/lib/libouter.so.1")',
    "pkg/private.cmake": r'set(LINKS "\$<LINK_ONLY:@/lib/libinner.so.2>")',
    "pkg/config.cmake": 'set(ROOT "@")\nset(OUTER ${ROOT}/lib/libouter.so)',
    "pkg/pkg.pc": "prefix=@\nlibdir=${prefix}/lib\n\nName: pkg\nLibs: -L${libdir} -louter",
}
SOUND = {
    "pkg/comment.cmake": "# built against @/lib/libouter.so.1",
    "pkg/relative.cmake": "set(OUTER ${CMAKE_CURRENT_LIST_DIR}/lib/libouter.so.1)",
    "pkg/other.cmake": "set(M /usr/lib/libm.so @/lib/libouter.a @/elsewhere/libouter.so.1)",
    "pkg/relative.pc": "libdir=${pcfiledir}/lib\nLibs: -L${libdir} -louter\nLibs.private: -L@/lib -lm",
    "pkg/notes.txt": "@/lib/libouter.so.1",
}


def test_only_the_files_with_a_vendored_librarys_path_are_named(lab):
    module = lab.chain()
    (lab.build / "lib/libouter.so").symlink_to("libouter.so.1")
    files = {name: text.replace("@", str(lab.build)) for name, text in (STALE | SOUND).items()}
    wheel = lab.wheel({MODULE: module, **files})
    lab.report("repair", wheel)
    found = lab.assert_found("build-path-in-text", severity="warning", library="libouter.so.1")
    assert [line.partition(":")[0] for line in found["details"]] == sorted(STALE)
    assert "build-path-in-text" not in lab.codes("show", wheel, "--exclude", "libouter.so.1")
