import pytest
from distributed import Client, LocalCluster


@pytest.fixture(scope="package")
def client():
    """Two worker processes, which a nanny restarts if they die."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": "4GB"}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=2, scheduler_kwargs=scheduler, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client
