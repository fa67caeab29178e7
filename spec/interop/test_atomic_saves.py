"""Kills a save, or fails one of its system calls, at every point, with strace; and loads beside one."""

import itertools
import os
import shutil
import subprocess

import pytest

from support import ROOT, run_lua

MODEL = """local function model(value)
  local entries = {}
  for i = 1, 6 do entries[i] = { "w" .. i, sp.full({ 4 }, value) } end
  return sp.State(entries)
end
"""
SAVE = MODEL + 'model(tonumber(arg[2])):save(arg[1] .. "/model.safetensors", { maxShardSize = 96 / arg[3] })'
WHICH = (
    MODEL
    + "local s = sp.load(arg[1]); io.write(s == model(1) and 'old' or s == model(2) and 'new' or 'mixed')"
)
CALLS = {
    "pwrite64": "ENOSPC",
    "linkat": "ENOSPC",
    "?link": "EPERM",
    "?rename,?renameat,?renameat2": "EIO",
    "?unlink,unlinkat": "EIO",
}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def disturbed_saves(folder, before, after, calls, fault):
    """For each time that the save makes one of `calls`: the folder's old contents, and how the save ended."""
    log = folder.with_name("log")
    for when in itertools.count(1):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        run_lua(SAVE, folder, 1, before)
        old = contents(folder)
        strace = ["strace", "-o", log, "-e", f"inject={calls}:{fault}:when={when}"]
        done = subprocess.run(
            [*strace, os.environ["LUA"], "-", folder, "2", str(after)],
            input='local sp = require "statepack"; ' + SAVE,
            capture_output=True,
            text=True,
            cwd=ROOT,
            check=False,
        )
        if "INJECTED" not in log.read_text() and "SIGKILL" not in log.read_text():
            assert done.returncode == 0, done.stderr
            return
        yield old, done


SHARD_COUNTS = pytest.mark.parametrize(("before", "after"), [(1, 1), (1, 2), (2, 1), (2, 2), (3, 2)])


@SHARD_COUNTS
def test_a_kill_leaves_one_whole_checkpoint(tmp_path, before, after):
    folder, kills = tmp_path / "model", 0
    for calls in CALLS:
        for old, _ in disturbed_saves(folder, before, after, calls, "signal=KILL"):
            kills += 1
            assert run_lua(WHICH, folder) in ("old", "new")
            if calls == "pwrite64" and after == 1:
                assert contents(folder) == old
            run_lua(SAVE, folder, 2, after)
            assert run_lua(WHICH, folder) == "new"
            assert not list(folder.glob(".*"))
    assert kills >= 3 * after


@SHARD_COUNTS
def test_a_failure_changes_nothing_or_says_so(tmp_path, before, after):
    folder, failures = tmp_path / "model", 0
    for calls, error in CALLS.items():
        for old, done in disturbed_saves(folder, before, after, calls, f"error={error}"):
            failures += done.returncode == 1
            if done.returncode == 0 or "the new checkpoint is whole" in done.stderr:
                assert run_lua(WHICH, folder) == "new"
            else:
                assert "save: " in done.stderr
                assert contents(folder) == old
    assert failures >= 3 * after


@pytest.mark.parametrize("counts", ["3", "1, 2, 6, 6, 1, 3"])
def test_a_load_beside_saves_gives_one_whole_checkpoint(tmp_path, counts):
    saves = f"""local sp = require "statepack"; {MODEL}
    local counts = {{ {counts} }}
    for i = 1, math.huge do
      model(i):save("{tmp_path}/model.safetensors", {{ maxShardSize = 96 / counts[i % #counts + 1] }})
    end"""
    loads = """local changes, last = 0, nil
    while changes < 500 do
      local state = sp.load(changes % 2 == 0 and arg[1] or arg[1] .. "/model.safetensors")
      local value = state[1][1]
      assert(state == model(value), "two checkpoints are mixed")
      changes, last = changes + (value == last and 0 or 1), value
    end"""
    run_lua(SAVE, tmp_path, 0, 3)
    with subprocess.Popen([os.environ["LUA"], "-e", saves], cwd=ROOT) as saver:
        try:
            run_lua(MODEL + loads, tmp_path)
        finally:
            saver.kill()
