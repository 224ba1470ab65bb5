def pytest_configure(config):
    # Known to pytest-xdist, which is optional. With `--dist loadgroup` the cases of one job share a worker.
    config.addinivalue_line("markers", "xdist_group(name): cases that must run in one process")
