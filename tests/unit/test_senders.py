"""`[senders]` in the settings."""

import pytest

from tests.support.starter import starter
from waybill.config.load import load_settings, settings_revision
from waybill.errors import SettingsError

SHOP = '[queues.shop]\nowner = "web"\n[senders.shop]\nqueue = "shop"\n'


def test_a_sender_s_queue_needs_no_recipients_and_its_key_stays_out_of_the_audit(tmp_path):
    config = starter(tmp_path, add=SHOP + 'api_key_file = "shop.key"\ndomains = "Bücher.example"\n')
    (tmp_path / "shop.key").write_text("a-secret\n")
    settings = load_settings(config)
    sender = settings.senders["shop"]
    assert (sender.api_key.get_secret_value(), sender.domains) == ("a-secret", ["xn--bcher-kva.example"])
    assert "a-secret" not in settings_revision(settings).document


@pytest.mark.parametrize(
    ("added", "complaint"),
    [
        ('[senders.shop]\nqueue = "leasng"\n', "no queue named 'leasng'"),
        (SHOP + 'domains = "shop@example.com"\n', "is not a domain"),
        (SHOP + 'api_key = "k"\n[senders.other]\nqueue = "shop"\napi_key = "k"\n', "shop has the same key"),
        (SHOP + '[[rules]]\nname = "x"\nkeywords = ["x"]\nqueue = "shop"\n', "takes no forms"),
    ],
)
def test_a_sender_that_could_not_work_is_refused(tmp_path, added, complaint):
    with pytest.raises(SettingsError, match=complaint):
        load_settings(starter(tmp_path, add=added))
