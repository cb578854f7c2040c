import pytest

from tracing import Tracer


@pytest.fixture(scope="module")
def new_tracer(build_dir, tmp_path_factory):
    """For a kernel or a pytest that several tests read the results of."""

    def make():
        folder = tmp_path_factory.mktemp("python") / "runs"
        return Tracer(build_dir / "bin/gputrace", build_dir / "lib/libgputrace.so", folder)

    return make
