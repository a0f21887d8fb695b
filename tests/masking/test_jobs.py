"""A job's secrets are hidden in its arguments, in their echoes, at every cut, and from search."""

import base64
import json
from random import Random

import pytest

from qtop.masking import (
    MaskedCall,
    ProcessSecrets,
    is_secret_name,
    mask_job,
    mask_listed_job,
    search_finds,
)
from qtop.model import Job
from tests.support.secret_spellings import ENCODINGS, leaks, marked_secret, padding

SECRET = "s3cr3tV4lue"
GITHUB_TOKEN = "ghp_" + "aB3dE5fG7hI9" * 3

SECRET_NAMES = """
    password passwd pwd pass passphrase PGPASSWORD db_pass dbpass userPass UserPassword passWord
    password_plain password2 new_password_confirmation password_hash admin_password_prod secret secrets
    clientSecret secret_key secret_key_base SECRET_KEY openai_key aws_key stripeKey api_key apikey APIKey
    api_keys x-api-key aws_secret_access_key private_key privateKeyPem signing_key token tokens access_token
    refreshToken accesstoken token_for_github GITHUB_TOKEN credentials creds auth basic_auth Authorization
    cookie Set-Cookie jwt otp pin cvv sessionid --password spring.datasource.password
    recovery_code backupCodes mfa_code 2fa_code verification_code otp_code session_key requirepass
"""
ORDINARY_NAMES = """
    cache_key sort_key primary_key foreign_key idempotency_key partition_key routing_key object_key s3_key
    public_key lock_key key keys keyword keyboard monkey author authority auth_method auth_url
    oauth_provider passenger passport compass bypass passed first_pass pass_rate tokenizer max_tokens
    token_count token_type token_url token_expires_at page_token nextPageToken password_file
    password_min_length has_password password_changed_at password_reset_url secret_name secret_id secretary
    secret_santa credentials_path cookie_domain cookie_banner session_id mapping shipping design signal
    SSH_AUTH_SOCK api_key_id code zip_code status_code has_recovery_code recovery_code_count
"""


def job(args=(), kwargs=None, **fields):
    return Job(id=1, task="t", queue="q", state="dead", args=list(args), kwargs=kwargs or {}, **fields)


def everything_shown(subject):
    return f"{mask_job(subject)!r} {mask_listed_job(subject)!r}"


def test_names_that_mark_a_secret_and_names_that_do_not():
    assert [name for name in SECRET_NAMES.split() if not is_secret_name(name)] == []
    kwargs = dict.fromkeys(ORDINARY_NAMES.split(), "order42abc")
    assert MaskedCall([], kwargs).kwargs == kwargs


def test_an_unknown_kind_of_key_is_judged_by_its_value():
    kwargs = {"widget_key": "f3a9c1d27b", "invoice_key": "INV-2024-001", "tokens": 1500, "pin": 1234}
    assert MaskedCall([], kwargs).kwargs == kwargs | {"widget_key": "***", "pin": "***"}


@pytest.mark.parametrize(
    "shape",
    [
        '[{"smtp": {"password": "§"}}]',
        '[[["Accept", "text/html"], ["Authorization", "§"]]]',
        '[[{"name": "DB_PASSWORD", "value": "§"}, {"name": "DB_HOST", "value": "db"}]]',
        '["--password", "§", "--host", "db"]',
        '["--password=§", "-v"]',
        '["env", "DB_PASSWORD=§", "run"]',
        '["mysqldump", "-u", "root", "-p§", "shop"]',
        '["-p§"]',
        '["/usr/bin/htpasswd", "-b", "my users", "bob", "§"]',
        '[["rabbitmqctl", "add_user", "bob", "§"]]',
        '[{"recovery_code": "§"}]',
        '[["curl", "-u", "admin:§"]]',
        '["sshpass", "-p", "§", "ssh", "-p", "2222"]',
        '["sh", "-c", "mysqldump -p§ shop | gzip"]',
        '["smtp://me@corp.example:§@host"]',
        '[{"redis://:§@cache": "up"}]',
        '[{"password": "§", "note": "your password: § works", "again": "§"}]',
    ],
)
def test_a_secret_is_hidden_in_the_arguments_and_in_the_error(shape):
    subject = job(json.loads(shape.replace("§", SECRET)), error=f"refused {SECRET} twice")
    for shown in (mask_job(subject), mask_listed_job(subject)):
        assert shown.args == json.loads(shape.replace("§", "***"))
        assert shown.error == "refused *** twice"
        assert mask_job(shown) == shown


def test_a_token_needs_no_name_as_an_argument_or_as_a_key():
    call = MaskedCall([GITHUB_TOKEN], {"owners": {GITHUB_TOKEN: "ann", GITHUB_TOKEN + "x": "bob"}})
    assert (call.args, call.kwargs) == (["***"], {"owners": {"***": "ann", "*** (2)": "bob"}})
    assert call.mask(ENCODINGS["base64"](GITHUB_TOKEN)) == "***"


def test_ordinary_arguments_come_through_unchanged():
    args = [["password", "email"], ["ssh", "-p", "22"], ["mysql", "-p", "shop"], ["--no-password", "shop"]]
    kwargs = {"pwd": "/srv/app", "password": None, "token": "", "flags": ["--token", "--verbose"]}
    shown = mask_job(job(args, kwargs))
    assert (shown.args, shown.kwargs) == (args, kwargs)


def test_a_secret_argument_is_masked_whole_and_in_its_echoes():
    call = MaskedCall(["--password=two words&more", "redis://:in-a-url@cache"], {"ssh_key": "back\\slash"})
    assert (call.args, call.kwargs) == (["--password=***", "redis://:***@cache"], {"ssh_key": "***"})
    assert call.mask("two words&more in-a-url " + repr("back\\slash")) == "*** *** '***'"


@pytest.mark.parametrize(
    ("kwargs", "error"),
    [
        ({"password": "test"}, "the latest attempt failed"),
        ({"pin": 1234}, "order 5123456 failed"),
        ({"auth": "basic"}, "basic checks failed"),
        ({"password": "my-database-password-1"}, "database is locked: wrong password"),
        ({"credentials": {"user": "deploy", "password": SECRET}}, "no such user: deploy"),
    ],
)
def test_a_word_that_a_secret_happens_to_hold_is_shown(kwargs, error):
    assert MaskedCall([], kwargs).mask(error) == error


def test_a_secret_marked_in_the_output_is_hidden_in_the_error():
    assert SECRET not in repr(mask_job(job(error=f"no {SECRET}", output=f"+ mysql -p{SECRET}")))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_no_part_of_a_secret_shows_in_any_encoding_at_any_offset_around_a_cut(encoding):
    random = Random(encoding)
    for _ in range(3):
        secret = marked_secret(random)
        spelled = ENCODINGS[encoding](secret)
        call = MaskedCall([], {"password": secret})
        assert not leaks(spelled, call.mask(f"w {spelled} w")), secret
        for offset in range(-2, len(spelled) + 3):
            head = call.head(f"{padding(300 - offset)} {spelled} {padding(100)}", 300)
            assert len(head) <= 300 and head.endswith("…")
            assert not leaks(spelled, head), (secret, offset)
        for offset in random.sample(range(len(spelled)), 5):
            text = f"{padding(1000 - offset)} {spelled} ww"
            shown = mask_listed_job(job([text], {"password": secret}, error=text))
            assert not leaks(spelled, f"{shown.error} {shown.args}"), (secret, offset)


@pytest.mark.parametrize("line", ["password=§", "postgres://app:§@db", "mysql -u app -p§", "ghp_§"])
def test_a_cut_does_not_part_a_secret_from_what_marks_it(line):
    secret, call = "Q7Z9J" * 8, MaskedCall([], {})
    marked = line.replace("§", secret)
    for offset in range(len(marked) + 3):
        head = call.head(f"{padding(200 - offset)} {marked} {padding(200)}", 200)
        assert not set("Q7Z9J") & set(head), offset


def test_text_within_the_limit_is_kept_for_those_who_may_reveal_it():
    call, text = MaskedCall([], {"password": SECRET}), f"password={SECRET}"
    assert call.head(text, len(text)) == text


@pytest.mark.parametrize(
    "large",
    [
        "a line of text\n" * 20_000 + f"password={SECRET}",
        [*range(50_000), {"password": SECRET}],
        [["name", "value"]] * 10_000 + [["Authorization", SECRET]],
        ["file"] * 30_000 + ["--password", SECRET],
        {f"field{number}": "value" for number in range(20_000)} | {"api_key": SECRET},
        {"tokens": [f"{number:020x}" for number in range(10_000)] + [SECRET]},
        [[[["x" * 900] * 5] * 5] * 5] * 5 + [{"secret": SECRET}],
    ],
    ids=["text", "list", "pairs", "command", "dict", "secrets", "nested"],
)
def test_a_list_shows_little_of_large_arguments_but_knows_all_their_secrets(large):
    subject = job([large, "last"], {"order": 7}, error=f"refused {SECRET}, {SECRET.encode().hex()}")
    shown = mask_listed_job(subject)
    assert (shown.error, shown.args[1], shown.kwargs) == ("refused ***, ***", "last", {"order": 7})
    assert len(json.dumps(shown.args)) < 10_000
    assert search_finds("last refused", subject) and not search_finds(SECRET[:6], subject)


def test_one_of_thousands_of_secrets_that_start_alike_is_hidden_even_if_cut_short():
    random = Random(2)
    tokens = [f"PushToken[{random.randbytes(12).hex()}]" for _ in range(3000)]
    call = MaskedCall([], {"tokens": tokens})
    for token in tokens[::500]:
        assert call.mask(f"bad {token[:22]}, {ENCODINGS['base64'](token)}") == "bad ***, ***"


@pytest.mark.parametrize("encoding", ["plain", "url", "json", "base64"])
def test_a_secret_that_the_source_cut_short_is_hidden_whole(encoding):
    secret = base64.b64encode(Random(3).randbytes(90)).decode()
    spelled = ENCODINGS[encoding](secret)
    assert not leaks(spelled, MaskedCall([], {"token": secret[:74] + "..."}).mask(f"w {spelled} w"))


def test_a_secret_longer_than_what_is_kept_is_hidden():
    secret = Random(1).randbytes(50_000).hex()
    call = MaskedCall([], {"private_key": secret})
    assert call.head(f"bad {secret}", 500) == "bad ***…"


def test_deep_nesting_is_cut_short():
    deep = [{"password": SECRET}]
    for _ in range(900):
        deep = [deep]
    subject = job([deep], error=SECRET)
    assert "…" in everything_shown(subject) and SECRET not in everything_shown(subject)


@pytest.mark.parametrize("filler", ["", "some words " * 5000])
def test_search_finds_what_shows_and_confirms_no_guess_at_a_secret(filler):
    args = [f"{filler}mysql -p{SECRET} needle", SECRET]
    subject = job(args, {"order": 7, "pin": 4321}, params=["script", "token"], error=f"{filler}no {SECRET}!")
    for search in ("needle", '"order":7', "NEEDLE mysql", "1", "no"):
        assert search_finds(search, subject), search
    for guess in (SECRET, SECRET[:3], f"-p{SECRET[0]}", f"{SECRET[-1]}!", "4321", '"pin":4'):
        assert not search_finds(guess, subject), guess


def test_a_worker_hides_the_secrets_of_its_command_and_environment():
    command = ["sh", "-c", "mysqldump -pfirst-1 shop && upload --password 'second 2'", "--token", "third-3"]
    environment = {
        "DB_PASSWORD": "fourth-4",
        "DATABASE_URL": "postgres://app:fif%40th-5@db.example.com/shop",
        "PWD": "/srv/app",
        "SSH_AUTH_SOCK": "/tmp/agent.1",
        "TOKEN_FILE": "token.txt",
        "GOOGLE_APPLICATION_CREDENTIALS": "/etc/google.json",
        "USE_AUTH": "always",
        "SECRET": "true",
    }
    secrets = ProcessSecrets(command, environment)
    assert secrets.mask("first-1, second 2, third-3, fourth-4, fif@th-5") == "***, ***, ***, ***, ***"
    ordinary = "/srv/app /tmp/agent.1 token.txt /etc/google.json always true db.example.com password=mine"
    assert secrets.mask(ordinary) == ordinary
