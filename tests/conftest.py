import gc
import os
import shutil
import sys

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# The test models run for a few steps, so compiling them well takes longer than it saves.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=15,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


# The frameworks' millions of objects last, so the garbage collector need not visit them.
gc.disable()


def pytest_collection_finish():
    gc.freeze()
    gc.enable()
    gc.set_threshold(20_000)
    # Whole tracebacks say more in a test, and to shorten them costs a tenth of a tiny fit.
    if keras := sys.modules.get("keras"):
        keras.config.disable_traceback_filtering()
    if tensorflow := sys.modules.get("tensorflow"):
        tensorflow.debugging.disable_traceback_filtering()


@pytest.fixture(autouse=True, scope="session")
def _private_feature_cache(tmp_path_factory):
    os.environ["KERAS_UDA_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True, scope="session")
def _quick_maps():
    """t-SNE is most of a tiny run's time. `evaluation.embed` has a test of its own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("keras_uda.run.alignment.embed", lambda rows: rows[:, [0, -1]])
        yield


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    names = "chromium", "chromium-browser", "google-chrome"
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None and not os.environ.get("CI"):
        pytest.skip("No Chromium is on the PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def context(browser):
    with browser.new_context() as context:
        yield context


@pytest.fixture(scope="module")
def page(browser):
    """A page of a real browser, without a network."""
    return browser.new_page(offline=True)
