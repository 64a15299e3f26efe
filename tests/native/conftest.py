import pytest

from matrix_online._backend import kernel


@pytest.fixture(scope="module", params=kernel.instruction_sets())
def each_instruction_set(request):
    with kernel.use(request.param):
        yield


@pytest.fixture(autouse=True)
def where_the_kernel_runs(on_the_cpu):
    return


@pytest.fixture
def needs_kernel():
    if not kernel.available():
        pytest.skip(kernel.describe())
