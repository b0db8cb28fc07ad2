import errno
import os
import shutil
import signal

import keras
import numpy as np
import pytest

from keras_uda.callbacks import Checkpoint
from keras_uda.common.files import claimed
from keras_uda.errors import InputError
from tests.lean import lean
from tests.support import TARGET, Crash, dense_backbone, fitted, python, same_weights, some, tiny


def run(folder, *callbacks, model=None, **arguments):
    checkpoint = [Checkpoint(folder, every_seconds=0)] if folder else []
    arguments = {"epochs": 2, "callbacks": [*checkpoint, *callbacks], **arguments}
    return fitted(model or lean("mci"), **arguments)


@pytest.fixture(scope="module")
def undisturbed():
    return run(None)


@pytest.fixture(scope="module")
def first_crash(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crashed")
    with pytest.raises(Crash.Error):
        run(folder, Crash(after_steps=5))
    return folder


@pytest.fixture
def crashed(first_crash, tmp_path):
    return shutil.copytree(first_crash, tmp_path / "copy")


def checkpoints(folder):
    return sorted(folder.glob("*.npz"))


@pytest.mark.parametrize("steps", some(range(1, 7), 1, 3, 5))
def test_a_crash_after_any_step_changes_nothing(tmp_path, steps, undisturbed):
    with pytest.raises(Crash.Error):
        run(tmp_path, Crash(steps))
    resumed = run(tmp_path, Crash(8 - steps))
    assert same_weights(resumed, undisturbed)
    assert resumed.history.history == undisturbed.history.history
    assert resumed.history.epoch == [0, 1]
    assert len(checkpoints(tmp_path)) == 2


def test_a_finished_run_says_so_and_loads_its_weights(crashed, undisturbed, capsys):
    run(crashed)
    assert same_weights(run(crashed, Crash(1), verbose=1), undisturbed)
    assert "had finished" in capsys.readouterr().out


@pytest.mark.slow
def test_a_drawn_seed_and_a_scheduler_and_the_heads_start_resume_too(tmp_path):
    def attempt(folder, seed, *callbacks):
        keras.utils.set_random_seed(seed)
        model = tiny("jcl", seed=None, pretrained=True, finetune="all", head_steps=1)
        halving = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
        return run(folder, halving, *callbacks, model=model)

    with pytest.raises(Crash.Error):
        attempt(tmp_path, 1, Crash(2))
    assert same_weights(attempt(tmp_path, 2), attempt(None, 1))


def test_keras_s_callbacks_remember_their_best_epoch_and_their_patience(tmp_path):
    def attempt(name, *more):
        # By these settings, no epoch is better than the first.
        judged = {"monitor": "loss", "min_delta": 99}
        file = tmp_path / f"{name}-{{epoch}}.weights.h5"
        callbacks = [
            keras.callbacks.ModelCheckpoint(file, "loss", 0, True, True, "max"),
            keras.callbacks.EarlyStopping(**judged, patience=3, restore_best_weights=True),
            keras.callbacks.ReduceLROnPlateau(**judged, patience=2),
        ]
        model = lean("source_only", batch_size=24, dropout=0.0)
        return run(tmp_path / name, *callbacks, *more, model=model, epochs=9)

    with pytest.raises(Crash.Error):
        attempt("crashed", Crash(after_steps=3))
    resumed, whole = attempt("crashed"), attempt("whole")
    assert resumed.history.history == whole.history.history
    assert resumed.history.epoch == [0, 1, 2, 3]
    assert same_weights(resumed, whole)
    assert [each.name for each in tmp_path.glob("crashed-*")] == ["crashed-1.weights.h5"]


def test_a_truncated_checkpoint_is_named_and_the_earlier_one_used(crashed, undisturbed):
    earlier, newest = checkpoints(crashed)
    newest.write_bytes(newest.read_bytes()[:-100])
    with pytest.warns(UserWarning, match=f"{newest.name} is damaged.*from {earlier.name}"):
        assert same_weights(run(crashed), undisturbed)


def test_flipped_bits_in_every_checkpoint_stop_the_run(crashed):
    for path in checkpoints(crashed):
        content = bytearray(path.read_bytes())
        content[500] ^= 1
        path.write_bytes(content)
    with pytest.raises(InputError, match="no earlier checkpoint"):
        run(crashed)


def test_a_full_disk_is_named_and_the_earlier_checkpoint_kept(crashed, undisturbed, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = checkpoints(crashed)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(InputError, match=f"No space left.*{before[-1].name} is kept"):
            run(crashed)
    assert checkpoints(crashed) == before
    assert same_weights(run(crashed, Crash(3)), undisturbed)


def test_another_run_s_folder_is_refused_and_left_alone(crashed):
    before = [path.read_bytes() for path in checkpoints(crashed)]
    wider = keras.Sequential([keras.Input((4,)), dense_backbone(), keras.layers.Dense(9)])
    other_optimizer = lean("mci")
    other_optimizer.compile("rmsprop")
    for message, arguments in {
        "seed is 0 there and 1 here": {"model": lean("mci", seed=1)},
        "method is MCI there and JCL here": {"model": lean("jcl")},
        "epochs is 2 there and 3 here": {"epochs": 3},
        "target is 24 rows": {"target": TARGET[0] + 1},
        "backbone_parameters is 64 there": {"model": lean("mci", wider)},
        "another backbone or optimiser": {"model": other_optimizer},
    }.items():
        with pytest.raises(InputError, match=message):
            run(crashed, **arguments)
    with claimed(crashed), pytest.raises(InputError, match="live run"):
        run(crashed)
    assert [path.read_bytes() for path in checkpoints(crashed)] == before


def test_a_checkpoint_that_holds_a_pickle_is_not_unpickled(tmp_path):
    np.savez(tmp_path / "checkpoint-00000001.npz", record=np.array([{}], object))
    with pytest.raises(ValueError, match="allow_pickle"):
        run(tmp_path)


def test_ctrl_c_leaves_a_checkpoint_of_that_step(tmp_path, undisturbed, request):
    # A shell starts its background jobs with SIGINT ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    interrupt = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: batch == 1 and signal.raise_signal(signal.SIGINT)
    )
    with pytest.raises(KeyboardInterrupt):
        run(None, Checkpoint(tmp_path), interrupt)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert same_weights(run(tmp_path, Crash(5)), undisturbed)


KILLED_WHILE_WRITING = """
import os, sys, numpy as np
from tests.test_resume import run
savez, calls = np.savez, []
def dying(file, **arrays):
    savez(file, **arrays)
    calls.append(None)
    if len(calls) == 3:
        file.truncate(999)
        os.kill(os.getpid(), 9)
np.savez = dying
run(sys.argv[1])
"""


@pytest.mark.slow
def test_sigkill_during_a_write_in_another_process_changes_nothing(
    tmp_path, undisturbed, monkeypatch
):
    # An earlier command may have set it, too late for this process's TensorFlow.
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS", raising=False)
    assert python("-c", KILLED_WHILE_WRITING, tmp_path).returncode == -signal.SIGKILL
    assert list(tmp_path.glob(".*partial-*"))
    assert same_weights(run(tmp_path, Crash(5)), undisturbed)
    assert not list(tmp_path.glob(".*partial-*"))
