"""The part of the settings that commands read to reach the admin listener."""

import pytest

from waybill.cli.client import Admin
from waybill.config.client import ClientSettings, load_client_settings
from waybill.config.load import load_settings
from waybill.embedded.claims import free_port
from waybill.errors import SettingsError

SITE = """
[providers.main]
url = "http://127.0.0.1:1"
sender = "forms@example.com"
[forms.contact]
[queues.review]
owner = "office"
to = ["office@example.com"]
"""


@pytest.fixture
def config(tmp_path):
    return tmp_path / "waybill.toml"


def test_they_are_the_same_as_in_the_whole_settings(config, monkeypatch):
    config.write_text(f'data_dir = "kept"\n[office]\ntimezone = "Asia/Tokyo"\n{SITE}')
    monkeypatch.setenv("WAYBILL_ADMIN__LISTEN", "127.0.0.1:7")
    monkeypatch.setenv("WAYBILL_KAFKA__PARTITIONS", "3")
    part, whole = load_client_settings(config), load_settings(config)
    assert dict(part) == {name: getattr(whole, name) for name in ClientSettings.model_fields}
    assert (part.data_dir, part.admin.listen) == (config.parent / "kept", "127.0.0.1:7")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[admin]\nlisten = "nowhere"', "admin.listen: 'nowhere' is not an address"),
        ('data_folder = "kept"', "data_folder: there is no such setting"),
        ('[admin]\ntoken = "secret"\nlisten = "127.0.0.1:PORT"\n[kafak]', "kafak: there is no such setting"),
    ],
)
def test_a_slip_is_named_when_the_listener_cannot_be_reached(config, text, words):
    config.write_text(text.replace("PORT", str(free_port())) + SITE + '[office]\ntimezone = "UTC"')
    with pytest.raises(SettingsError, match=words):
        Admin(config).call("status")


def test_a_misspelt_office_is_not_taken_for_one_in_utc(config):
    config.write_text(f'[admin]\ntoken = "secret"\n[ofice]\ntimezone = "Asia/Tokyo"\n{SITE}')
    with pytest.raises(SettingsError, match="ofice: there is no such setting"):
        Admin(config)
