import os


def pytest_configure(config):
    os.environ.setdefault("TUTTI_DUMP_DIR", "off")  # jobs fail on purpose
    # Known to pytest-xdist, which is optional. With `--dist loadgroup` the cases of one job share a worker.
    config.addinivalue_line("markers", "xdist_group(name): cases that must run in one process")
