import tomllib

import pytest

from dflc_node.errors import UsageError
from dflc_node.home import settings
from dflc_node.home.home import Home
from dflc_node.membership.bootstrap import Plan, addresses_for, found
from dflc_node.network.addresses import Address


@pytest.fixture
def home(tmp_path):
    plan = Plan.of("synthetic", ["task.megabytes=0.01", "threads=3", "site.seconds=2"], None)
    found(tmp_path, plan, addresses_for(2, "Pi.local,::1", 9000))
    return Home(tmp_path / "node1")


def test_set_beats_the_environment_which_beats_the_file(home, monkeypatch):
    local = home.settings()
    assert (local.threads, local.site, local.peers) == (
        3,
        {"seconds": 2},
        ["pi.local:9000", "[::1]:9002"],
    )
    assert (local.http.host, local.http.port) == ("::1", 9003)
    for name, value in {
        "THREADS": "4",
        "HTTP_PORT": "81",
        "SITE__SECONDS": "5",
        "PORT": "x",
    }.items():
        monkeypatch.setenv(f"DFLC_{name}", value)
    local = home.settings(["threads=6", "peers=a:1,b:2"])
    assert (local.threads, local.http.port, local.site) == (6, 81, {"seconds": 5})
    assert local.peers == ["a:1", "b:2"]


def test_an_agreed_setting_is_refused_wherever_it_is_given(home, monkeypatch):
    for assignment in ("codec=int16", "grace.floor=1", "task.megabytes=2"):
        with pytest.raises(UsageError, match="is agreed"):
            home.settings([assignment])
    with monkeypatch.context() as patch:
        patch.setenv("DFLC_WAITING", "none")
        with pytest.raises(UsageError, match="`waiting` is agreed"):
            home.settings()
    path = home.path / "node.toml"
    path.write_text('codec = "int16"\n' + path.read_text())
    with pytest.raises(UsageError, match="`codec` is agreed"):
        home.settings()


def test_a_file_saved_on_windows_reads_the_same(home):
    expected, path = home.settings(), home.path / "node.toml"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert home.settings() == expected


def test_the_commented_defaults_are_the_real_ones(home):
    lines = settings.as_toml(home.settings()).splitlines()
    uncommented = (line[2:] if line.startswith("# ") and " = " in line else line for line in lines)
    tree = tomllib.loads("\n".join(uncommented))
    del tree["format"], tree["site"]["spread"]
    assert "linger" in tree
    assert settings.Local(**tree) == home.settings()


@pytest.mark.parametrize("text", ["", "a", "a:0", "a:99999", "a b:1", "u@a:1", "a:1/x", "a..b:1"])
def test_what_is_no_address_is_refused(text):
    with pytest.raises(ValueError, match="not an address"):
        Address.parse(text)
