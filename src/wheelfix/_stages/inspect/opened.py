"""Find the wheel's libraries that its Python code opens, where the verdict depends on that."""

from wheelfix._loader.graph import Graph
from wheelfix._loader.rejections import dlopen_rejections, file_rejections
from wheelfix._wheel.loading_code import LoadingCode
from wheelfix._wheel.wheel import Wheel


def with_opened_libraries(graph: Graph, wheel: Wheel) -> Graph:
    """Return the graph with `opened` filled in. The sources are read only if dlopen might reject something."""
    libraries = {binary.key: binary.elf for binary in graph.shipped() if not binary.elf.is_program}
    rejections = (one for elf in libraries.values() for one in file_rejections(elf, graph.libc))
    if not (
        any(one.accepted_from is None for one in rejections)
        or any(elf.no_default_directories for elf in libraries.values())
        or any(dlopen_rejections(libraries, graph.libc))
    ):
        return graph
    code = LoadingCode(wheel)
    places = ((key, graph.binaries[key].place) for key in libraries)
    return graph._replace(opened=tuple(key for key, place in places if place and any(code.openers(place))))
