"""SMTP's reply table: whose fault a refusal is, by its words."""

import pytest

from waybill.adapters.providers.smtp_replies import Stage, classify

STOREDRV = "STOREDRV.Submission.Exception:"
AFTER_THE_DATA = {
    "account_fault": [
        f"554 5.2.2 mailbox full; {STOREDRV}QuotaExceededException.MapiExceptionShutoffQuotaExceeded",
        "554 5.2.252 SendAsDenied",
        f"554 5.2.0 {STOREDRV}SendAsDeniedException.MapiExceptionSendAsDenied; Failed to process message",
        f"554 5.2.0 {STOREDRV}OutboundSpamException; Failed to process message",
        "550 5.7.705 Access denied, tenant has exceeded threshold",
        "554 Access denied: User `arn:aws:iam::1:user/forms' is not authorized to perform `ses:SendRawEmail'",
        "554 Message rejected: Sending paused for this account",
        "554 Message rejected: Email address is not verified. The following identities failed the check",
        "550 The from address does not match a verified Sender Identity",
        "421 Domain example.com is not allowed to send: Free accounts are for test purposes only",
        "550 5.7.26 This mail has been blocked because the sender is unauthenticated",
        "451 Your account has been temporarily suspended",
    ],
    "daily_quota": [
        f"554 5.2.0 {STOREDRV}SubmissionQuotaExceededException",
        "451 Maximum credits exceeded",
        "454 Throttling failure: Daily message quota exceeded.",
        "550 You have reached your daily email sending quota",
    ],
    "monthly_quota": ["550 You have reached your monthly email sending quota"],
    "rate_limited": [
        "550 Too many requests",
        "432 4.3.2 Concurrent connections limit exceeded",
        "432 4.3.2 STOREDRV.ClientSubmit; sender thread limit exceeded",
        "421 4.4.2 Message submission rate for this client has exceeded the configured limit",
        "450 4.7.1 Error: too much mail from 127.0.0.1",
        '451 4.7.1 Ratelimit "user" exceeded',
        "550 Domain example.com has exceeded the max emails per hour (200) allowed",
    ],
    "rejected": [
        "552 5.7.0 This message was blocked because its content presents a potential security issue",
        "552 5.3.4 Message size exceeds fixed limit",
        f"554 5.2.0 {STOREDRV}MessageSubmissionExceededException.MapiExceptionMaxSubmissionExceeded",
        "550 5.7.1 You are not allowed to send this attachment",
        "554 5.7.1 <ratelimit.unauthorized@example.com>: Looks like spam",
        "552 5.2.2 Mailbox full",
    ],
}
TO_A_RECIPIENT = {
    "account_fault": [
        "504 5.5.2 <localhost>: Helo command rejected: need fully-qualified hostname",
        "550 5.7.1 Mailbox unavailable. Unable to relay",
    ],
    "daily_quota": ["550 5.4.5 Daily SMTP relay limit exceeded for user"],
    "rate_limited": ["450 4.7.1 <a@example.com>: Recipient address rejected: Rate limit reached"],
    "provider_error": [
        "450 4.2.1 The user is receiving mail too quickly",
        "452 4.2.2 Over its daily quota",
        "452 4.5.3 Too many recipients",
    ],
    "rejected": [
        "550 5.4.1 Recipient address rejected: Access denied",
        "550 5.2.1 The email account that you tried to reach is disabled",
        "550 User over daily quota",
    ],
}
ON_CONNECTING = {
    "daily_quota": ["451 Authentication failed: Maximum credits exceeded"],
    "rate_limited": ["421 4.7.0 mail.test Error: too many connections from 127.0.0.1"],
    "unreachable": ["421 4.3.2 Service not available"],
}
STAGES = {Stage.FINAL_DOT: AFTER_THE_DATA, Stage.RECIPIENT: TO_A_RECIPIENT, Stage.OPENING: ON_CONNECTING}


def read(stage, reply):
    return classify(stage, int(reply[:3]), reply[4:])


@pytest.mark.parametrize(
    ("stage", "reply", "reason"),
    [
        (stage, reply, reason)
        for stage, table in STAGES.items()
        for reason in table
        for reply in table[reason]
    ],
)
def test_a_refusal_is_laid_at_the_right_door(stage, reply, reason):
    refusal = read(stage, reply)
    assert (refusal.reason, refusal.in_doubt) == (reason, False)


def test_vague_words_hold_the_account_but_one_email_cannot_keep_it_held():
    refusal = read(Stage.FINAL_DOT, "550 5.7.1 Access denied")
    assert (refusal.reason, refusal.may_be_the_email) == ("account_fault", True)


def test_only_a_refusal_that_names_the_mailbox_clears_the_account():
    assert read(Stage.RECIPIENT, "550 5.1.1 User unknown").one_mailbox
    assert not read(Stage.RECIPIENT, "550 5.7.1 No").one_mailbox
