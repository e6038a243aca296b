import pytest
from support.endless import write_lap
from support.graph import Graph


@pytest.fixture
def graph(tmp_path, request):
    with Graph(tmp_path, name=getattr(request, "param", "test")) as graph:
        yield graph


@pytest.fixture(scope="session")
def lap(tmp_path_factory):
    return write_lap(tmp_path_factory.mktemp("endless") / "lap.npz")
