"""The default number of threads, under control groups that are laid out as Linux lays them out."""

import os

import pytest

from netwright.strategies.execution.cores import usable_cores

V2 = "30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"


def v1(top="/", folder="cpu,cpuacct"):
    return (
        f"35 31 0:31 {top} /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
        f"36 31 0:32 {top} /sys/fs/cgroup/{folder} ro master:9 - cgroup cgroup rw,cpu,cpuacct\n"
        "37 31 0:33 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
    )


def cfs(folder, quota, period=100_000):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": period}


@pytest.fixture(autouse=True)
def sixteen_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)


@pytest.mark.parametrize(
    ("groups", "mounts", "files", "expected"),
    [
        ("0::/", V2, {"cpu.max": "200000 100000"}, 2),
        ("0::/", V2, {"cpu.max": "125000 50000"}, 3),
        ("0::/", V2, {"cpu.max": "1000 100000"}, 1),
        ("0::/", V2, {"cpu.max": "6400000 100000"}, 16),
        ("0::/", V2, {"cpu.max": "max 100000"}, 16),
        ("0::/", V2, {"cpu.max": ""}, 16),
        ("0::/pod/app", V2, {"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "max 100000"}, 3),
        ("0::/pod/app", V2, {"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "800000 100000"}, 3),
        ("0::/pod/a:b/c", V2, {"pod/cpu.max": "300000 100000", "pod/a:b/cpu.max": "200000 100000"}, 2),
        ("0::/mine", V2, {"other/cpu.max": "100000 100000"}, 16),
        ("0::/../outside", V2, {"cpu.max": "100000 100000"}, 16),
        ("4:cpu,cpuacct:/\n3:cpuset:/x\n0::/", v1(), cfs("cpu,cpuacct", -1), 16),
        ("4:cpu,cpuacct:/a/b\n3:cpuset:/\n0::/", v1(), cfs("cpu,cpuacct/a", 400_000) | cfs("cpu,cpuacct/a/b", -1), 4),
        ("4:cpu,cpuacct:/docker/1f", v1("/docker/1f"), cfs("cpu,cpuacct", 150_000), 2),
        ("4:cpu,cpuacct:/docker/1f/job", v1("/docker/1f"), cfs("cpu,cpuacct/job", 500_000), 5),
        ("4:cpu,cpuacct:/docker/1f0", v1("/docker/1f"), cfs("cpu,cpuacct", 100_000), 16),
        ("4:cpu,cpuacct:/a b", v1(r"/a\040b", r"my\040cpu"), cfs("my cpu", 600_000), 6),
    ],
)
def test_the_least_quota_of_the_group_and_its_ancestors(tmp_path, groups, mounts, files, expected):
    other_mount = "22 1 8:1 / / rw,relatime - ext4 /dev/sda1 rw\n"
    contents = {"proc/self/cgroup": groups, "proc/self/mountinfo": other_mount + mounts}
    for name, content in (contents | {f"sys/fs/cgroup/{name}": each for name, each in files.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert usable_cores(tmp_path) == expected


def test_a_system_without_control_groups(tmp_path):
    assert usable_cores(tmp_path) == 16
