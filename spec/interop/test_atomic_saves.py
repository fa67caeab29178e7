"""Kills a save, or fails one of its system calls, at every point, with strace; and loads and saves beside one."""

import itertools
import os
import re
import shutil
import subprocess
import time

import pytest

from support import ROOT, LuaError, run_lua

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
    "fsync": "EIO",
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


def traced_save(folder, value, shards, *options):
    """Starts a save under strace, which logs to a file beside the folder."""
    script = folder.with_name("save.lua")
    script.write_text('local sp = require "statepack"; ' + SAVE)
    strace = ["strace", "-y", "-o", folder.with_name("log"), *options]
    return subprocess.Popen([*strace, os.environ["LUA"], script, folder, str(value), str(shards)], cwd=ROOT)


@SHARD_COUNTS
def test_the_new_files_are_on_the_disk_before_an_old_one_goes(tmp_path, before, after):
    folder, log = tmp_path / "model", tmp_path / "log"
    folder.mkdir()
    assert traced_save(folder, 1, before, "-e", "fsync").wait() == 0
    assert "fsync" not in log.read_text()

    old = {str(path) for path in folder.iterdir()}
    assert traced_save(folder, 2, after, "-e", "/^(fsync|link|rename.*|unlink.*)$").wait() == 0
    synced, names_are_synced, losses = set(), True, 0
    for call, arguments in re.findall(r"^(\w+)\((.*)\) += 0", log.read_text(), re.MULTILINE):
        paths = re.findall(r'["<](/[^">]*)', arguments)
        if call == "fsync":
            synced.add(paths[0])
            names_are_synced |= paths == [str(folder)]
        elif call == "link":
            assert paths[0] in synced
            synced.add(paths[1])
        elif call.startswith("rename"):
            assert next(path for path in paths if ".statepack-" in path) in synced
            names_are_synced = False
        else:
            assert names_are_synced or paths[-1] not in old
        losses += call != "fsync" and paths[-1] in old
    assert names_are_synced
    assert losses >= len(old)


@pytest.mark.parametrize(("slow", "quick"), [(2, 2), (3, 1), (2, 3)])
def test_saves_to_one_path_take_turns(tmp_path, slow, quick):
    folder = tmp_path / "model"
    folder.mkdir()
    pause = "inject=?rename,?renameat,?renameat2:delay_enter=500000:when=2"
    with traced_save(folder, 1, slow, "-e", pause) as first:
        while first.poll() is None and not list(folder.glob("model-00001-*")):
            time.sleep(0.01)
        run_lua(SAVE, folder, 2, quick)
    assert first.returncode == 0
    assert run_lua(WHICH, folder) == "new"
    assert len(contents(folder)) == quick + (quick > 1)


def test_a_time_limit_ends_the_wait_for_a_turn(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    pause = "inject=?rename,?renameat,?renameat2:delay_enter=2000000:when=2"
    with traced_save(folder, 1, 2, "-e", pause) as first:
        while first.poll() is None and not list(folder.glob("model-00001-*")):
            time.sleep(0.01)
        with pytest.raises(LuaError, match="time limit"):
            run_lua("sp.setTimeLimit(0.2) " + SAVE, folder, 2, 2)
    assert run_lua(WHICH, folder) == "old"


def test_a_save_keeps_the_group_or_gives_no_other_its_rights(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    run_lua(SAVE, folder, 1, 1)
    group = max({os.getegid(), *os.getgroups()}) if os.geteuid() else 54321
    os.chown(folder / "model.safetensors", -1, group)
    (folder / "model.safetensors").chmod(0o674)
    run_lua(SAVE, folder, 2, 2)
    assert {(path.stat().st_gid, path.stat().st_mode & 0o777) for path in folder.iterdir()} == {
        (group, 0o674)
    }

    assert traced_save(folder, 1, 1, "-e", "inject=fchown:error=EPERM").wait() == 0
    assert (folder / "model.safetensors").stat().st_mode & 0o777 == 0o644


def test_an_interrupted_command_has_changed_nothing(tmp_path):
    path, statuses = tmp_path / "model.safetensors", set()
    for calls in CALLS:
        run_lua(SAVE, tmp_path, 1, 1)
        old = contents(tmp_path)
        strace = ["strace", "-o", os.devnull, "-e", f"inject={calls}:signal=INT:when=1"]
        convert = ["convert", path, path, "--max-shard-size", "48"]
        status = subprocess.call([*strace, os.environ["LUA"], "tools/statepack", *convert], cwd=ROOT)
        assert status == (130 if contents(tmp_path) == old else 0)
        statuses.add(status)
    assert statuses == {0, 130}
