"""A library that another distribution ships is shared with it."""

import shutil
import sys

import pytest

from support.lab import CP, MODULE, PYTHON, SUFFIX, dynamic, runpath, sh, vendored
from support.packages import findings

COUNTER = "static int n; int outer(void) { return ++n; }"


class ProviderSetup:
    """The distribution `host`, installed in a build environment, and a module that needs its library."""

    def __init__(self, lab, library="libcount.so", name="host", folder="host/lib", others=()):
        self.lab, self.library = lab, lab.library(f"made/{library}", COUNTER)
        own = lab.extension("outer()", self.library, runpath(f"$ORIGIN/../{folder}"), name="theirs.so")
        self.wheel = lab.wheel({f"{folder}/{library}": self.library, f"{name}/native{SUFFIX}": own}, name=name)
        lab.install(self.wheel, *others)
        self.site = shutil.move(lab.platlib, lab.build / "env/lib" / PYTHON / "site-packages")
        self.folder = f"{self.site}/{folder}"
        self.env = {"PYTHONPATH": self.site}
        self.module = lab.extension("outer()", self.library)

    def user(self, *requirements):
        return self.lab.wheel(self.module, metadata="".join(f"Requires-Dist: {line}\n" for line in requirements))

    def assert_shared(self, repaired, name="host"):
        """One counter serves both, although the dependent's module is imported first."""
        assert vendored(repaired) == []
        code = f"import pkg.native, {name}.native; print(pkg.native.value(), {name}.native.value())"
        assert self.lab.answer(self.wheel, repaired, code=code) == "1 2"

    def warnings(self, *requirements):
        return self.lab.codes("repair", self.user(*requirements), severity="warning", env=self.env)


def middle(lab, *requirements):
    return lab.wheel({}, name="middle", metadata="".join(f"Requires-Dist: {line}\n" for line in requirements))


def test_it_is_shared_and_later_commands_agree_without_the_environment(lab):
    host = ProviderSetup(lab)
    repaired = lab.keep(lab.repair(host.user("Host (>=1)"), "--json", env=host.env))
    assert lab.found(severity="warning") == []
    host.assert_shared(repaired)
    assert lab.repair(repaired).read_bytes() == repaired.read_bytes()
    assert lab.repair(repaired, "--provided-by", "host", "--json").read_bytes() == repaired.read_bytes()
    assert lab.found(severity="warning") == []
    assert lab.report("check", repaired)["status"] == "passed"


def test_requirements_are_followed_through_cycles_in_the_environment_of_python(lab):
    host = ProviderSetup(lab, others=[middle(lab, "middle", "pkg", "host")])
    sh(sys.executable, "-m", "venv", "--without-pip", lab.build / "env")
    wheel = host.user("middle")
    lab.refuse_with("missing-library", wheel, library="libcount.so")
    published = lab.wheel(host.module, tag=f"{CP}-{CP}-manylinux_2_34_x86_64", metadata="Requires-Dist: middle\n")
    assert lab.run("check", published, "--json", env=host.env).returncode == 1
    lab.assert_found("missing-library", severity="error", library="libcount.so")
    assert lab.run("check", published, "--python", lab.build / "env").returncode == 0
    host.assert_shared(lab.repair(wheel, "--python", lab.build / "env/bin/python"))


def test_a_python_that_does_not_run_is_wrong_usage(lab):
    wheel = ProviderSetup(lab).user("host")
    for python in ("nowhere", shutil.which("false")):
        lab.misuse("repair", wheel, "--python", python, naming=[f"--python {python}"])


def test_the_record_beside_a_found_library_names_its_distribution(lab):
    host = ProviderSetup(lab, others=[middle(lab, "host")])
    host.assert_shared(lab.repair(host.user("middle"), env={"LD_LIBRARY_PATH": host.folder}))


def test_the_environment_of_a_found_library_serves_the_others_too(lab):
    extra = lab.library("system/libextra.so")
    host = ProviderSetup(lab, others=[lab.wheel({"more/libextra.so": extra}, name="more")])
    host.module = lab.extension("outer()", host.library, extra, runpath(host.folder, extra.parent))
    assert vendored(lab.repair(host.user("host", "more"))) == []


def test_a_name_that_only_a_symlink_gives_is_not_shared(lab):
    host = ProviderSetup(lab)
    alias = lab.library("links/libalias.so", COUNTER)
    host.module = lab.extension("outer()", alias, runpath(alias.parent))
    alias.unlink()
    alias.symlink_to(f"{host.folder}/libcount.so")
    assert lab.answer(lab.repair(host.user("host"))) == "1"


@pytest.mark.parametrize(
    ("requirement", "warned"),
    [
        ("host; extra == 'gpu'", True),
        ("host; python_version < '4'", False),
        ("host; sys_platform == 'linux' and platform_machine == 'x86_64'", False),
        ("host; platform_release >= '5'", True),
        ("host; sys_platform == 'win32'", None),
        ("host; platform_machine == 'aarch64'", None),
        ("host; python_version < '3.6'", None),
        ("middle; extra == 'gpu'", None),
        ("middle[fast]; extra == 'gpu'", True),
        ("middle[Fast]", False),
        ("middle", None),
    ],
)
def test_a_provider_that_may_be_absent_gets_a_warning(lab, requirement, warned):
    host = ProviderSetup(lab, others=[middle(lab, 'host ; extra == "fast"')])
    if warned is None:
        hint = ["distribution host", "--provided-by host"]
        lab.refuse_with("missing-library", host.user(requirement), env=host.env, library="libcount.so", hint=hint)
    else:
        assert host.warnings(requirement) == ({"provider-optional"} if warned else set())


def test_an_unconditional_way_to_the_provider_is_enough(lab):
    assert ProviderSetup(lab, others=[middle(lab, "host")]).warnings("host; extra == 'x'", "middle") == set()


def test_a_hashed_name_needs_a_pin(lab):
    host = ProviderSetup(lab, "libcount-0a1b2c3d.so.1", folder="host.libs")
    assert host.warnings("host>=1") == host.warnings("host==1.*") == {"provider-unpinned"}
    assert host.warnings("host==1.0") == set()
    # With a copy of its own, the build need not depend on that name.
    entry = lab.report("repair", host.user("host"), "--lib-dir", host.library.parent, env=host.env)
    assert len(entry["vendored"]) == 1 and findings(entry, "not-shared")


def test_provided_by_names_a_distribution_that_the_metadata_does_not(lab):
    host = ProviderSetup(lab)
    repaired = lab.repair(host.user(), "--provided-by", "HOST", "--json", env=host.env)
    lab.assert_found("provider-optional", severity="warning", library="libcount.so", naming=["not require host"])
    host.assert_shared(repaired)


@pytest.mark.parametrize("found", [False, True])
def test_provided_by_with_a_folder_needs_no_installation(lab, found):
    host = ProviderSetup(lab)
    shutil.rmtree(f"{host.site}/host-1.0.dist-info")
    if not found:
        lab.refuse_with("missing-library", host.user("host"), "--provided-by", "host", library="libcount.so")
        lab.assert_found("unmatched-pattern", hint=["host:DIR"])
    repaired = lab.repair(host.user("host"), "--provided-by", "host:host/lib", *["--lib-dir", host.folder] * found)
    assert lab.report("check", repaired)["status"] == "passed"
    host.assert_shared(repaired)


def test_a_library_of_an_unrequired_distribution_is_copied_with_the_choices(lab):
    host = ProviderSetup(lab)
    assert vendored(lab.repair(host.user(), "--json", "--lib-dir", host.folder)) == ["libcount.so"]
    choices = ["--provided-by host", "--vendor libcount.so", "--exclude libcount.so"]
    lab.assert_found(
        "unrequired-provider", severity="warning", library="libcount.so", naming=["distribution host"], hint=choices
    )
    repaired = lab.repair(host.user("host"), "--json", "--lib-dir", host.folder, "--vendor", "libcount.so")
    assert vendored(repaired) == ["libcount.so"] and lab.found(severity="warning") == []


def test_a_copy_of_torch_is_refused_unless_asked_for(lab):
    torch = ProviderSetup(lab, "libc10.so", "torch", "torch/lib")
    hint = ["--provided-by torch"]
    lab.refuse_with("unrequired-provider", torch.user(), "--lib-dir", torch.folder, library="libc10.so", hint=hint)
    assert lab.report("show", torch.user(), "--lib-dir", torch.folder)["status"] == "refused"
    assert vendored(lab.repair(torch.user(), "--lib-dir", torch.folder, "--vendor", "libc10*")) == ["libc10.so"]


@pytest.mark.parametrize(
    ("name", "library", "folder"),
    [
        ("torch", "libtorch_cpu.so", "torch/lib"),
        ("pyarrow", "libarrow.so.2500", "pyarrow"),
        ("tensorflow_cpu", "libtensorflow_framework.so.2", "tensorflow"),
        ("nvidia_cublas_cu12", "libcublas.so.12", "nvidia/cublas/lib"),
    ],
)
def test_a_well_known_provider_need_not_be_installed(lab, name, library, folder):
    host = ProviderSetup(lab, library, name, folder)
    sh(sys.executable, "-m", "venv", "--without-pip", lab.folder / "empty")
    published = lab.wheel(host.module, tag=f"{CP}-{CP}-manylinux_2_34_x86_64", metadata=f"Requires-Dist: {name}\n")
    assert lab.run("check", published).returncode == 0
    repaired = lab.repair(host.user(name), "--json", "--python", lab.folder / "empty")
    assert bool(lab.found("provider-unpinned", library=library, hint=[name])) == (name == "pyarrow")
    host.assert_shared(repaired, name)


def test_torchs_cuda_build_brings_the_cuda_runtime_and_its_cpu_build_does_not(lab):
    sh(sys.executable, "-m", "venv", "--without-pip", lab.folder / "empty")
    runtime, metadata = lab.library("cuda/libcudart.so.13"), "Requires-Dist: torch\n"
    for library, copied in (("libc10.so", ["libcudart.so.13"]), ("libc10_cuda.so", [])):
        module = lab.extension("1", runtime, lab.library(library))
        # As in torchvision, which holds a copy that this module does not reach.
        files = {MODULE: module, "pkg.libs/libcudart.0123abcd.so.13": runtime}
        published = lab.wheel(files, tag=f"{CP}-{CP}-manylinux_2_34_x86_64", metadata=metadata)
        assert lab.run("check", published).returncode == len(copied)
        repaired = lab.repair(lab.wheel(module, metadata=metadata), "--lib-dir", runtime.parent, "--python", "empty/")
        assert vendored(repaired) == copied
    lab.install(repaired)
    assert "$ORIGIN/../nvidia/cu13/lib" in dynamic(lab.platlib / MODULE, "RPATH", "RUNPATH")[0].split(":")


def test_a_providers_copy_that_lacks_a_needed_version_is_refused(lab):
    def versioned(folder, version):
        script = lab.folder / f"{version}.map"
        script.write_text(f"{version} {{ outer; }};")
        return lab.library(f"{folder}/libcount.so", COUNTER, f"-Wl,--version-script={script}")

    lab.install(lab.wheel({"host/libcount.so": versioned("old", "V1")}, name="host"))
    wheel = lab.wheel(lab.extension("outer()", versioned("new", "V2")), metadata="Requires-Dist: host\n")
    env, hint = {"PYTHONPATH": lab.platlib}, ["--vendor libcount.so"]
    lab.refuse_with("missing-version", wheel, env=env, file=MODULE, library="libcount.so", version="V2", hint=hint)
