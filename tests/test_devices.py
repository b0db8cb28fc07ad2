"""Every method trains the same on each backend and on several devices."""

import functools
import json
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest

from keras_uda.errors import InputError
from keras_uda.settings import TRAINED_METHODS
from tests.support import TARGET, WHOLE_MATRIX, cluster, finish, fitted, some, start, tiny
from tests.three_steps import IMAGES, RUNS

WITHOUT = """
import gc, sys
gc.disable()  # Collecting takes much of an import's time.
from importlib.machinery import PathFinder
find_spec = PathFinder.find_spec
PathFinder.find_spec = lambda name, *more: None if name in {absent} else find_spec(name, *more)
"""
STEPS = (
    WITHOUT + "from tests.three_steps import main; gc.freeze(); gc.enable(); main(*sys.argv[1:])"
)
LOAD = """
import json, pathlib, keras, keras_uda
from tests.three_steps import IMAGES
outputs = {
    path.stem: keras.ops.convert_to_numpy(keras.saving.load_model(path)(IMAGES[1])).tolist()
    for path in pathlib.Path(sys.argv[1]).glob("*.keras")
}
print(json.dumps(outputs))
"""
OTHERS = {
    "tensorflow": ["jax", "torch"],
    "jax": ["tensorflow", "torch"],
    "torch": ["tensorflow", "jax"],
}
# One process for each, since importing a framework takes longer than three steps.
STRATEGIES = {
    "tensorflow": ["single", "mirrored"],
    "jax": ["single", "data_parallel"],
    "torch": ["single"],
}


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    """From a backend and a strategy to each worker's folder, and to what each has printed."""

    @functools.cache
    def attempt(backend, is_cluster, **environment):
        configs = cluster() if is_cluster else ["{}"]
        folders = [tmp_path_factory.mktemp(backend) for _ in configs]
        program = STEPS.format(absent=OTHERS[backend])
        strategies = ["multi_worker"] if is_cluster else STRATEGIES[backend]
        environment["KERAS_BACKEND"] = backend
        processes = [
            start("-c", program, folder, *strategies, TF_CONFIG=config, **environment)
            for folder, config in zip(folders, configs, strict=True)
        ]
        with ThreadPoolExecutor(1) as pool:  # A future keeps a failure too, for the later tests.
            return pool.submit(lambda: (folders, finish(*processes)))

    def results(backend, strategy="single", **environment):
        folders, outputs = attempt(backend, strategy == "multi_worker", **environment).result()
        return [folder / strategy for folder in folders], outputs

    return results


def largest_difference(first, second, name):
    with np.load(first / f"{name}.npz") as a, np.load(second / f"{name}.npz") as b:
        assert list(a) == list(b)
        return max(np.abs(a[key] - b[key]).max() for key in a)


@pytest.mark.parametrize("name", RUNS["single"])
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_the_backends_agree_each_without_the_others_installed(steps, backend, name):
    assert largest_difference(steps("tensorflow")[0][0], steps(backend)[0][0], name) < 1e-4


SPREAD = ("tensorflow", "mirrored"), ("tensorflow", "multi_worker"), ("jax", "data_parallel")


@pytest.mark.parametrize(
    ("backend", "strategy", "name"), [(*each, name) for each in SPREAD for name in RUNS[each[1]]]
)
def test_two_replicas_agree_with_one_device(steps, backend, strategy, name):
    for folder in steps(backend, strategy)[0]:
        assert largest_difference(steps(backend)[0][0], folder, name) < 1e-5


@pytest.mark.skipif(not WHOLE_MATRIX, reason="It tests the test above.")
def test_they_disagree_without_the_gather(steps):
    (broken, _), _ = steps("tensorflow", "multi_worker", WITHOUT_GATHER="1")
    assert largest_difference(steps("tensorflow")[0][0], broken, "mci") > 1e-2


def test_a_worker_reads_only_its_share(steps):
    assert "largest read of single: 21" in steps("tensorflow")[1][0]
    first, second = steps("tensorflow", "multi_worker")[1]
    # Inference fills 21 rows up to 32, and the second half of those holds 5 true ones.
    assert "read of multi_worker: 16\n" in first and "read of multi_worker: 5\n" in second


@pytest.mark.parametrize(
    ("saved_on", "loaded_on"),
    some(
        [(("torch",), "tensorflow"), (("tensorflow", "mirrored"), "jax"), (("jax",), "torch")],
        (("tensorflow", "mirrored"), "jax"),
    ),
)
def test_a_model_loads_where_its_own_backend_is_absent(steps, saved_on, loaded_on):
    (folder,), _ = steps(*saved_on)
    program = WITHOUT.format(absent=OTHERS[loaded_on]) + LOAD
    (output,) = finish(start("-c", program, folder, KERAS_BACKEND=loaded_on))
    predictions = json.loads(next(line for line in output.splitlines() if line.startswith("{")))
    for name in RUNS[folder.name]:
        with np.load(folder / f"{name}.npz") as saved:
            assert saved["probabilities"].shape == (len(IMAGES[1]), 3)
            np.testing.assert_allclose(predictions[name], saved["probabilities"], atol=1e-5)


OWN_SCOPE = """
import sys, pytest, tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from tests.support import *
strategy, outside = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), dense_backbone()
with strategy.scope():
    model, mixed = tiny("jcl", eager=False), tiny("mci", outside, eager=False)
with pytest.raises(ValueError, match="outside the strategy's scope"):
    fitted(mixed)
with pytest.warns(UserWarning, match="Using 8"):
    fitted(model, batch_size=7, validation_data=TARGET)
alone = fitted(tiny("jcl"), validation_data=TARGET).history.history
for name, values in model.history.history.items():
    assert values == pytest.approx(alone[name], rel=1e-2), name

class Peeking(type(model)):
    def loss_terms(self, batch):
        seen = self.encode(batch.inputs["target"], "target", training=False)
        assert seen.shape[0] == batch.labels["target"].shape[0] == 8
        return super().loss_terms(batch)
with strategy.scope():
    peeking = Peeking(dense_backbone(), 3, hidden_units=(), batch_size=8)
    peeking.compile(run_eagerly=True)
fitted(peeking, steps_per_epoch=1)
model.export(sys.argv[1])
served = tf.saved_model.load(sys.argv[1])
np.testing.assert_allclose(served.serve(TARGET[0]), model(TARGET[0]), atol=1e-6)
"""


@pytest.mark.slow
def test_the_user_s_own_scope_with_dropout_validation_and_export(tmp_path):
    finish(start("-c", OWN_SCOPE, tmp_path, KERAS_BACKEND="tensorflow"))


@pytest.mark.slow
def test_several_devices_on_torch_are_refused():
    process = start("train.py", "--backend=torch", "--strategy=mirrored")
    assert "not supported on torch, which has: single" in process.communicate()[0]
    assert process.returncode == 1


def test_a_keras_distribution_off_jax_is_refused(monkeypatch):
    model = tiny("mci")
    monkeypatch.setattr(keras.distribution, "distribution", object)
    with pytest.raises(InputError, match="Use DataParallel on jax"):
        fitted(model)


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="tf.distribute")
@pytest.mark.parametrize("strategy", ["MirroredStrategy", "OneDeviceStrategy"])
@pytest.mark.slow
def test_a_strategy_on_one_device_trains_as_none_does(strategy, tmp_path):
    import tensorflow as tf

    devices = ["CPU:0"] if strategy == "MirroredStrategy" else "CPU:0"
    with getattr(tf.distribute, strategy)(devices).scope():
        model = tiny("jcl", eager=False, dropout=0.0)
    plain = fitted(tiny("jcl", eager=False, dropout=0.0))
    expected = plain.predict(TARGET[0], verbose=0)
    np.testing.assert_allclose(fitted(model).predict(TARGET[0], verbose=0), expected, atol=1e-4)
    scores = [each.evaluate(*TARGET, verbose=0) for each in (model, plain)]
    np.testing.assert_allclose(*scores, atol=1e-4)
    model.export(tmp_path / "served")


@pytest.mark.skipif(not WHOLE_MATRIX, reason="It trains every method.")
@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_the_check_command_passes(backend):
    devices = 1 if backend == "torch" else 2
    (table,) = finish(
        start("-m", "keras_uda", "check", f"--backend={backend}", f"--cpu_devices={devices}")
    )
    assert table.count(" ok ") == len(TRAINED_METHODS) + 7 + (devices > 1)
