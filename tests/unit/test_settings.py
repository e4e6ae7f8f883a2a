import json

import pytest

from tests.support.starter import starter
from waybill.config.load import load_settings, settings_revision
from waybill.errors import SettingsError

SECRET = "hunter2-secret"
LEASING = 'owner = "leasing-team"'
SPARE = '[providers.spare-one]\nsender = "forms@example.com"'


def refusal(path):
    with pytest.raises(SettingsError) as caught:
        load_settings(path)
    return str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_by_windows_gives_the_same_settings(tmp_path, encoding):
    path = starter(tmp_path, ("leasing-team", "équipe"))
    clean = load_settings(path)
    path.write_bytes(path.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    assert load_settings(path) == clean


def test_a_legacy_encoding_is_refused_by_line_and_not_guessed(tmp_path):
    path = tmp_path / "waybill.toml"
    path.write_bytes("\n# é\n".encode("cp1252"))
    assert "line 2: this is not UTF-8" in refusal(path)


def test_a_missing_file_says_how_to_make_one(tmp_path):
    assert "waybill init" in refusal(tmp_path / "waybill.toml")


def test_relative_paths_start_at_the_file(tmp_path):
    settings = load_settings(starter(tmp_path, add='[kafka]\nca_file = "ca.pem"'))
    assert (settings.data_dir, settings.templates_dir) == (tmp_path / ".waybill", tmp_path / "templates")
    assert settings.kafka.ca_file == tmp_path / "ca.pem"


def test_the_environment_overrides_any_setting(tmp_path, monkeypatch):
    for name, value in {
        "QUEUES__LEASING__MAX_ATTEMPTS": "3",
        "QUEUES__LEASING__TO": "a@example.com, b@bücher.example",
        "QUEUES__REVIEW__CATEGORIES": '["a, b", "c"]',
        "PROVIDERS__SPARE_ONE__API_KEY": "12345",
        "RULES__AFTER_HOURS__TO": "pager@example.com",
        "KAFKA__TLS": "true",
        "KAFKA__PARTITIONS": "8",
        "CONTENT_RETENTION": "2d",
        "CONFIG": "elsewhere.toml",
        "ADMIN_PORT": "tcp://10.0.0.1:8081",
    }.items():
        monkeypatch.setenv(f"WAYBILL_{name}", value)
    settings = load_settings(starter(tmp_path, add=SPARE))
    assert settings.queues["leasing"].max_attempts == 3
    assert settings.queues["leasing"].to == ["a@example.com", "b@xn--bcher-kva.example"]
    assert settings.queues["review"].categories == ["a, b", "c"]
    assert settings.providers["spare-one"].api_key.get_secret_value() == "12345"
    assert settings.rules[1].to == ["pager@example.com"]
    assert (settings.kafka.tls, settings.kafka.partitions) == (True, 8)
    assert settings.content_retention == 2 * 86_400_000


@pytest.mark.parametrize(
    ("variable", "said"),
    [
        ("WAYBILL_PROVIDERS__MAIN__APIKEY", "Did you mean api_key?"),
        ("WAYBILL_PROVIDERS__MIAN__API_KEY", "providers.mian.sender: this is required"),
        ("WAYBILL_ADMIN_TOKEN", "Did you mean WAYBILL_ADMIN__TOKEN?"),
        ("WAYBILL_PROVIDERS_MAIN_API_KEY", "Did you mean WAYBILL_PROVIDERS__MAIN__API_KEY?"),
        ("WAYBILL_INTAKE__RATE_LIMIT", "valid integer"),
        ("WAYBILL_ADMIN", "must be JSON"),
        ("WAYBILL_DATA_DIR__X", "nothing named x"),
    ],
)
def test_a_wrong_variable_is_named_and_its_value_is_not(tmp_path, monkeypatch, variable, said):
    monkeypatch.setenv(variable, SECRET)
    message = refusal(starter(tmp_path))
    assert message.startswith(variable)
    assert said in message
    assert SECRET not in message


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (
            "max_attempts",
            "max_atempts",
            "emergency.max_atempts: there is no such setting. Did you mean max_att",
        ),
        ("# api_key:", f'apikey = "{SECRET}" #', "Did you mean api_key?"),
        ("# api_key:", f'api_key = ["{SECRET}"] #', "providers.main.api_key"),
        ("# api_key:", f"api_key = {SECRET} #", "line 29"),
        ("[retry]", '[retry]\ndata_dir = "x"', "top of the file"),
        ("[queues.review]", "[queues.general]", "queues.review: this queue is required"),
        ("[queues.leasing]", "[queues.Leasing]", "queues.Leasing: 'Leasing' is not a usable name"),
        ('"viewing"', '"RE-PAIR"', "already a category of the queue maintenance"),
        ('"viewing"', '"accounting"', "already a category of the queue accounting"),
        ("leasing@example.com", "leasing at example.com", "queues.leasing.to[1]"),
        (LEASING, f'{LEASING}\nprovider = "mian"', "Did you mean main?"),
        (LEASING, f'{LEASING}\nfallback = "main"', "queues.leasing.fallback"),
        (LEASING, f'{LEASING}\ndivert_to = "reviews"', "Did you mean review?"),
        (LEASING, f'{LEASING}\ndivert_to = "leasing"', "circle"),
        ("# api_key:", "daily_quota = 5\ndaily_reserve = 5 #", "less than daily_quota"),
        ('max_age = "24h"', 'max_age = "0s"', "longer than zero"),
        ('max_age = "24h"', "max_age = 24", "not a duration"),
        ("America/New_York", "New York", "office.timezone"),
        ('timezone = "America/New_York"', "", "uses office hours"),
        ("09:00-17:00", "9:00-5:00", "morning or the afternoon"),
        ('queue = "emergency"', 'queue = "emergncy"', "rules[1].queue"),
        ('name = "after-hours"', 'name = "hazard"', "an earlier rule"),
        ("hazards = true", "", "would take every form"),
    ],
)
def test_a_wrong_setting_names_its_file_and_key(tmp_path, old, new, said):
    path = starter(tmp_path, (old, new))
    message = refusal(path)
    assert message.startswith(str(path))
    assert said in message
    assert SECRET not in message


def test_a_queue_named_emergency_is_urgent_unless_it_says_otherwise(tmp_path):
    assert load_settings(starter(tmp_path, ("priority = 0", ""))).definitions()["emergency"].priority == 0


def test_a_revision_depends_on_the_settings_but_not_on_secrets_or_the_machine(tmp_path, monkeypatch):
    first = settings_revision(load_settings(starter(tmp_path / "a")))
    for name in ("PROVIDERS__MAIN__API_KEY", "ADMIN__TOKEN", "KAFKA__PASSWORD", "DATA_DIR"):
        monkeypatch.setenv(f"WAYBILL_{name}", SECRET)
    assert settings_revision(load_settings(starter(tmp_path / "b"))) == first
    monkeypatch.setenv("WAYBILL_KAFKA__MAVEN_URL", f"https://me:{SECRET}@mirror.example/m?token={SECRET}")
    changed = settings_revision(load_settings(starter(tmp_path / "b")))
    assert changed.revision != first.revision
    assert json.loads(changed.document)["kafka"]["maven_url"] == "https://mirror.example/m"


@pytest.mark.parametrize(
    ("key", "url", "error"),
    [
        ("s3cret\nsecond line", "127.0.0.1:8025", "provider.key: .*copy it again"),
        ("s3cret", "api.example.com", "would travel unencrypted"),
        ("\n", "127.0.0.1:8025", "provider.key is empty"),
    ],
)
def test_a_key_in_a_file_meets_the_checks_of_any_other(tmp_path, key, url, error):
    (tmp_path / "provider.key").write_text(key)
    with pytest.raises(SettingsError, match=error) as refusal:
        load_settings(starter(tmp_path, ("# api_key_file", "api_key_file"), ("127.0.0.1:8025", url)))
    assert "s3cret" not in str(refusal.value)
