"""Large string and symbol tables are read in pieces, and give the same answers as whole ones."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wheelfix._elf import append, image, strings, symbols
from wheelfix._elf.append import edit_names
from wheelfix._elf.edit import Edit
from wheelfix._elf.facts import parse, read_elf
from wheelfix._elf.image import Image, LazyBytes
from wheelfix._elf.inplace import editing
from wheelfix._elf.verify import content_changes

from support.lab import dynamic


@given(st.integers(0, 5000), st.binary(min_size=1, max_size=5), st.integers(0, 6000), st.integers(0, 6000))
def test_unread_bytes_behave_as_bytes(padding, wanted, start, stop):
    data = b"." * padding + wanted + b"." * 10 + wanted
    unread = LazyBytes(lambda offset, size: (data + wanted)[offset : offset + size], len(data))
    assert (len(unread), unread[start:stop]) == (len(data), data[start:stop])
    assert unread.find(wanted, start) == data.find(wanted, start)


@pytest.mark.parametrize("largest_in_memory", [0, 1 << 20])
def test_a_change_to_any_byte_of_a_name_is_noticed(lab, monkeypatch, largest_in_memory):
    monkeypatch.setattr(image, "_SMALL_TABLE", largest_in_memory)
    monkeypatch.setattr(symbols, "_COMPARED_BYTES", 16)
    name = b"long_" * 12
    data = lab.library("libnames.so", f"int before, {name.decode()}, after;").read_bytes()
    original = parse(Image.of_bytes(data)).symbols

    def is_same(at):
        changed = Image.of_bytes(data[:at] + b"X" + data[at + 1 :])
        return parse(changed, in_full=False).symbols.same_as(original)

    assert not any(is_same(data.index(name) + at) for at in range(len(name) + 1))
    assert is_same(data.index(b"libnames.so"))


def test_a_symbol_table_read_in_pieces_loses_no_row(lab, monkeypatch):
    data = lab.library("libmany.so", "".join(f"int v{n};" for n in range(20))).read_bytes()
    whole, old = parse(Image.of_bytes(data)).symbols, Image.of_bytes(data)
    monkeypatch.setattr(symbols, "_ROWS_AT_ONCE", 3)
    pieced = parse(old).symbols
    assert (list(pieced.exports()), pieced.imports) == (list(whole.exports()), whole.imports)
    last_address = old.table(image.DT_SYMTAB, "") + 24 * (len(whole.infos) - 1) + 8
    moved = data[:last_address] + bytes([data[last_address] ^ 1]) + data[last_address + 1 :]
    assert not list(content_changes(old, old)) and len(list(content_changes(old, Image.of_bytes(moved)))) == 1


def test_no_path_or_name_is_lost_between_the_pieces_of_a_binarys_data(lab, monkeypatch):
    paths, names = [f"/usr/share/thing{n}" for n in range(9)], [f"libplugin{n}.so.1" for n in range(9)]
    texts = ", ".join(f'"{text}"' for text in (*paths, "https://host/usr/share/no", *names))
    library = lab.library("libdata.so", f"const char *texts[] = {{{texts}}};")
    for piece in range(40, 60):
        monkeypatch.setattr(strings, "_READ_AT_ONCE", piece)
        assert strings.read_strings(str(library), ["usr"], libraries=True) == (tuple(paths), tuple(names))


def test_a_name_whose_version_is_added_at_run_time_is_found(lab):
    library = lab.library("libdata.so", 'const char *texts[] = {"liba.so.%d", "libb.so.", "libc.so.{}", "libd.so.x"};')
    assert strings.read_strings(str(library), [], libraries=True).libraries == ("liba.so.", "libb.so.", "libc.so.")


def test_a_path_in_built_in_xml_ends_at_the_tag(lab):
    library = lab.library("libdata.so", 'const char *text = "<dir>/usr/share/fonts</dir> <dir prefix=";')
    assert strings.read_strings(str(library), ["usr"], libraries=False).paths == ("/usr/share/fonts",)


def test_strings_are_added_to_a_table_that_stays_in_the_file(lab, monkeypatch):
    library = lab.library("libnames.so", "".join(f"int name_{n};" for n in range(50)))
    before, results = read_elf(str(library)), []
    for largest_in_memory, at_once in ((0, 7), (1 << 20, 1 << 20)):
        monkeypatch.setattr(image, "_SMALL_TABLE", largest_in_memory)
        monkeypatch.setattr(append, "_COPIED_AT_ONCE", at_once)
        (copy := lab.folder / "copy.so").write_bytes(library.read_bytes())
        with editing(str(copy)) as editor:
            edit_names(editor, before, Edit(soname="libother.so", search_path=("$ORIGIN",)))
        results.append(copy.read_bytes())
    assert results[0] == results[1] and dynamic(copy, "SONAME") == ["libother.so"]
    assert read_elf(str(copy)).symbols.same_as(before.symbols)
