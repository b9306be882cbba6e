"""The bundle's Java class on the desktop JDK, built by its own CMake file. The checks are in AppChecks.java."""

import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from tests.language.bundles import greedy, write_bundle
from tests.native.apps import LENGTHS, check_scores, write_app
from tests.native.tools import HERE, STRICT, SYSTEM_POCL, require, system_driver

UNDEFINED = ("-fsanitize=undefined", "-fno-sanitize-recover=all")


def succeeds(directory, *command):
    environment = os.environ | system_driver()
    done = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    require("cc", "cmake", "make", "javac", SYSTEM_POCL)
    app = write_app(folder := tmp_path_factory.mktemp("java"))
    with zipfile.ZipFile(folder / "app.apk", "w", zipfile.ZIP_DEFLATED) as apk:
        apk.write(app / "model.cltune", "assets/model.cltune")
    jdk, flags = Path(shutil.which("javac")).resolve().parents[1], " ".join(STRICT + UNDEFINED)
    succeeds(folder, "cmake", "-S", app / "java", "-B", "build", f"-DJAVA_HOME={jdk}", f"-DCMAKE_C_FLAGS={flags}")
    succeeds(folder, "cmake", "--build", "build")
    sources = (app / "java/cltune/Model.java", HERE / "AppChecks.java")
    succeeds(folder, "javac", "--release", "8", "-Xlint:all,-options", "-Werror", "-d", "classes", *sources)
    return folder


def check(folder, name):
    """The JVM watches every call of JNI, and only warns of some mistakes."""
    said = succeeds(
        folder, "java", "-ea", "-Xcheck:jni", "-Djava.library.path=build", "-cp", "classes", "AppChecks", name
    )
    assert "WARNING" not in said, said
    return said


def test_a_model_from_an_asset_agrees_with_onnx_runtime_at_each_length(folder):
    check(folder, "results")
    for length in LENGTHS:
        check_scores(folder, length)
    assert any((folder / "cache").iterdir())


def test_loading_is_cancelled_by_the_callback_its_exception_or_an_interrupt(folder):
    check(folder, "cancelling")


def test_a_failed_load_throws_its_cause(folder):
    check(folder, "loading")


def test_bad_sizes_buffers_and_indices_throw(folder):
    check(folder, "misuse")


def test_nothing_reaches_a_model_after_another_thread_has_closed_it(folder):
    check(folder, "closing")


def test_a_language_model_generates_the_references_tokens(folder):
    write_bundle(folder / "language")
    assert str(greedy([1, 2, 3], 6)) in check(folder, "language")
