"""Secrets that can be recognised in text are hidden, and ordinary words are not."""

import base64
import html
import json
from random import Random
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qtop.masking import mask_text, mask_url

SECRET = "s3cr3tV4lue"
# Each line, with the secret in place of "§", must come out with a mask there and nothing else changed.
MARKED = r"""
could not reach redis://:§@cache:6379/0
smtp://me@corp.example:§@mail.example.com:587 refused
postgresql+psycopg://app:§@db/jobs and amqp://guest:§@mq//
mongodb://app:§@a:27017,b:27017/db?replicaSet=x
{"url":"postgres://app:§@db","owner":"ann@example.com"}
connecting to postgres://app:§...
app:§@tcp(db:3306)/shop
jdbc:oracle:thin:scott/§@db:1521:orcl
jdbc:mysql://db/shop?user=app&password=§&useSSL=false
jdbc:sqlserver://db;user=sa;password=§;encrypt=true
Driver={ODBC Driver 18};Server=db;UID=sa;PWD=§;Encrypt=yes
DefaultEndpointsProtocol=https;AccountName=shop;AccountKey=§;EndpointSuffix=core.windows.net
host=db dbname=app password=§ sslmode=require
host=db password='§' user=app
host=db password = § user=app
GET /v1?api_key=§&page=2
GET /v1?apikey=§ failed
https://b.s3.amazonaws.com/a.pdf?X-Amz-Expires=60&X-Amz-Signature=§&X-Amz-Security-Token=§
https://a.blob.core.windows.net/c?sv=2022&sig=§
POST https://hooks.slack.com/services/T0001/B0002/§ gave 404
Max retries exceeded with url: /services/T0001/B0002/§ (Caused by ...)
Authorization: Bearer §
authorization: token §
Proxy-Authorization: Basic §
Authorization: §
Authorization: AWS4-HMAC-SHA256 §
Incorrect API key provided: §
invalid token § for ann
user[password]=§&password[]=§
{"name": "DB_PASSWORD", "value": "§"}
echo § | docker login --password-stdin
> X-Api-Key: §
PRIVATE-TOKEN: §
sent Bearer § to the API
{'Authorization': 'Bearer §', 'Accept': 'application/json'}
[('Authorization', '§'), ('Accept', 'text/html')]
[(b'x-api-key', b'§')]
[["password", "§"]]
Cookie: §
{"cookie": "§"}
sessionid=§; Path=/
{"client_secret": "§", "grant_type": "password"}
{\"password\": \"§\", \"user\": \"ann\"}
{"tokens": ["§", "§"], "user": "ann"}
{'credentials': {'id': '§'}, 'region': 'eu'}
{password: '§', user: 'ann'}
{:password => "§"}
[password] => §
requests.get(url, auth=('§', '§'))
connect(user='ann', password='§', port=5432)
Login(user=ann, password=§)
os.environ["DB_PASSWORD"] = "§"
<password>§</password><user>ann</user>
<db userPass="§"/>
password: §
  secret_key_base: §
wrong password: § was rejected
Invalid API key: §
The password is §
bad password '§' for ann
machine ftp.example.com login ann password §
DB_PASSWORD=§
+ export PGPASSWORD=§
+ MYSQL_PWD=§ mysql shop
OPENAI_KEY=§ AWS_SECRET_ACCESS_KEY=§ WIDGET_KEY=§
//registry.example.com/:_authToken=§
java -Djavax.net.ssl.keyStorePassword=§ -jar app.jar
ALTER ROLE app PASSWORD '§'
CREATE USER app IDENTIFIED BY '§'
mysql --password § -h db
vault login --token=§
Command '['login', '--token', '§']' returned 1
Command '['mysqldump', '-u', 'root', '-p§', 'shop']' returned 2
Command '['curl', '-u', 'admin:§', 'https://example.com']' returned 2
+ mysqldump -uroot -p§ shop
/usr/bin/mysql -h db -p'§' shop
./backup.sh -p§
curl -u admin:§ https://example.com
curl -sS --user "admin:§" https://example.com
curl -su admin:§ https://example.com
curl --user=admin:§ https://example.com
curl -H 'X-Auth-Token: §' https://example.com
sshpass -p § ssh -p 2222 deploy@app1
sshpass -p§ rsync -pr a b
docker login -u ann -p § registry.example.com
redis-cli -h cache -a § ping
mongodump -u app -p §
sqlcmd -S db -U sa -P §
ldapsearch -x -D cn=admin -w §
smbclient //nas/share -U ann%§
sqlplus scott/§@orcl
openssl enc -aes-256-cbc -k §
gpg --batch --passphrase § -c file
zip -P § out.zip file
keytool -storepass § -list
htpasswd -b /etc/nginx/users bob §
htpasswd -c -B -C 10 -b users bob § && reload
htpasswd -nbB bob § | tee users
Command '['htpasswd', '-bc', 'my users', 'bob', '§']' returned 1
rabbitmqctl add_user bob §
rabbitmqctl -n rabbit@mq change_password bob '§'
requirepass §
redis-server --requirepass § --masterauth §
config_set("requirepass", "§")
get(url, auth=HTTPBasicAuth('bob', '§'))
HTTPDigestAuth(user, "§")
smtp.login('bob', '§')
password: str = '§'
def connect(api_key: Optional[str] = "§", token: str | None = '§', secret: str='§'):
password: SecretStr = SecretStr('§')
password: str = Field(default='§')
[{'type': 'string_too_short', 'loc': ('password',), 'msg': 'Too short', 'input': '§'}]
send: 'AUTH PLAIN §\r\n'
AUTH LOGIN §
https://§@o1.ingest.sentry.io/42
git clone https://§:x-oauth-basic@github.com/a/b
git clone https://x-access-token:§@github.com/a/b
recovery_code=§ otp=§ session_key=§
{"backupCodes": ["§"]}
Unexpected token: §
""".strip().splitlines()

BODY = "aB3dE5fG7hI9jK1lM2nO4pQ6rS8tU0vW"
TOKENS = [
    f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{BODY}",
    "AKIA" + BODY[:16].upper(),
    *(prefix + BODY for prefix in ("ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "xoxb-12-", "xoxp-")),
    *(prefix + BODY for prefix in ("sk_live_", "rk_live_", "sk_test_", "whsec_", "sk-", "sk-proj-", "AIza")),
    *(prefix + BODY for prefix in ("ya29.", "npm_", "hf_", "hvs.", "pypi-AgE", f"SG.{BODY}.")),
]

ORDINARY = r"""
Access denied for user 'app'@'10.0.0.5' (using password: NO)
ERROR 1045 (28000): Access denied for user 'root'@'localhost' (using password: YES)
could not refresh token: connection refused
failed to get token: dial tcp 10.0.0.1:443: i/o timeout
oauth2: cannot fetch token: 400 Bad Request
failed to fetch oauth token: Post "https://auth.example.com/token": context deadline exceeded
cannot refresh token: [Errno 111] Connection refused
could not get token: ConnectionError('timed out')
refresh token: HTTP 503
token: ECONNRESET
Invalid token: expired
invalid token: signature verification failed
InvalidToken: Signature has expired
ExpiredToken: The security token included in the request is expired
TokenExpiredError: jwt expired
NoCredentialsError: Unable to locate credentials
error getting credentials: exit status 1
failed to load secret: secrets "db" not found
password: required
password: must be at least 8 characters
Password:
getpass("Password: ")
FATAL:  password authentication failed for user "app"
fe_sendauth: no password supplied
sudo: a password is required
passwd: Authentication token manipulation error
cat: /etc/passwd: Permission denied
open /run/secrets/token: no such file or directory
Permission denied (publickey,password).
mysqldump: [Warning] Using a password on the command line interface can be insecure.
Authorization: denied
Authorization header is missing
authorization failed: insufficient scope
auth: permission denied
Bearer token is missing
Bearer authentication required
WWW-Authenticate: Bearer realm="qtop"
Basic authentication is not supported
basic validation failed
SyntaxError: Unexpected token '<'
SyntaxError: Unexpected token: identifier
syntax error near unexpected token `fi'
KeyError: 'password'
KeyError: 'api_key'
missing fields: ['password', 'email']
required: ['username', 'password', 'email']
duplicate key value violates unique constraint "users_pkey"
DETAIL:  Key (email)=(ann@example.com) already exists.
Duplicate entry '17' for key 'PRIMARY'
NoSuchKey: The specified key does not exist. key=reports/2024/q1.csv
cache_key=user:42:profile sort_key=created_at primary_key=17
idempotency_key=7c9e6679f2c14c53a1b0 public_key=AAAAC3NzaC1lZDI1NTE5
max_tokens=4096 prompt_tokens=120 total_tokens: 300 tokens=1500
This model's maximum context length is 8192 tokens, you requested 9000 tokens
token_type=bearer token_url=https://example.com/token expires_in=3600
password_file=/etc/app/password secret_name=db-main
next_page_token=CiAKGjBpNDd2Nmp2Zml2cXRwYjBpOXA
{"password": null, "token": "", "has_password": true}
password=None
author: Ann, passenger=Bob, compass=north, bypass=1, tokenizer=bert, mapping=a1
3 tests passed, 1 failed
--- PASS: TestLogin (0.01s)
keyboard: us, monkey=patch1234x
PWD=/home/deploy/app OLDPWD=/ SSH_AUTH_SOCK=/tmp/ssh-x/agent.1
  File "/app/auth.py", line 12, in get_token
    at refresh (/app/token.js:12:5)
    token = fetch_token(user)
    return connect(host=host, password=password)
    client = Client(api_key=settings.API_KEY)
    password = os.environ["DB_PASSWORD"]
    if password == expected:
    headers = {"Authorization": f"Bearer {token}"}
    raise ValueError(f"wrong password {password}")
curl -H "Authorization: Bearer $TOKEN" https://example.com
mysql -p"$DB_PASSWORD" shop
usage: sync [--password PASSWORD] [--api-token API_TOKEN]
error: the --password option is required
error: argument --token: expected one argument
docker login --password-stdin --username ann
pg_dump --no-password -p 5432 -U app shop
mysql -u app -p shop
mysql -P3306 -h db
mkdir -p /var/backups && cp -pR a b
ssh -p 2222 deploy@app1
ssh -p2222 deploy@app1
'uname -p' failed on this platform
find . -name '*.log' -print -prune
gcc -pthread -pedantic main.c
docker run -u 1000:1000 -p 8080:80 nginx
rsync -avz --password-file /etc/rsync.secret a b
redis-cli -p 6379 ping
https://example.com:8443/a@b
http://auth:8080/login failed
http://[::1]:8080/users/@ann
ssh://git@example.com:22/shop.git and git@example.com:shop/app.git
postgresql://app@db:5432/jobs
mailto:ann@example.com
image nginx:1.25@sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08
commit 5f80c1f2783539b8de19cf1bbd1aef5bdd4a1b2c, request 550e8400-e29b-41d4-a716-446655440000
task-abcdefghijklmnopqrstuvwxyz and disk-0123456789abcdefghijklmn
No such file or directory: 'C:\new\table.txt'
disk is 100% full & 50%25 &amp; more
expected a -----BEGIN PRIVATE KEY----- header
(a 'token=***')
password=***…
Unexpected token: comma
SyntaxError: Unexpected token: punc (,)
{'password': ['This field is required.']}
{"password": ["can't be blank", "is too short (minimum is 6 characters)"], "token": "Not a valid string."}
{'password': [ErrorDetail(string='This field is required.', code='required')]}
pass=3 fail=0
fail=0 pass=1500
Password: su: Authentication failure
Password: passwd: Authentication token manipulation error
password: str = None
250-AUTH PLAIN LOGIN XOAUTH2
AUTH LOGIN failed, so run gh auth login again
HTTPBasicAuth(user, password)
requirepass is not set
htpasswd -c users bob now
rabbitmqctl set_user_tags bob administrator
status_code=500 zip_code=90210 session_id=7c9e6679f2c14c53a1b0
""".strip().splitlines()


def pem_lines():
    return base64.encodebytes(Random(1).randbytes(400)).decode().replace("\n", "")


def pem(kind="RSA PRIVATE KEY"):
    body = pem_lines()
    lines = [body[start : start + 64] for start in range(0, len(body), 64)]
    return "\n".join([f"-----BEGIN {kind}-----", *lines, f"-----END {kind}-----"])


@pytest.mark.parametrize("line", MARKED)
def test_a_marked_secret_is_hidden_and_the_rest_is_kept(line):
    text, masked = line.replace("§", SECRET), line.replace("§", "***")
    assert mask_text(text) == masked
    assert mask_text(masked) == masked
    for encode in (repr, json.dumps, quote, html.escape, lambda text: json.dumps(json.dumps(text))):
        assert SECRET not in mask_text(encode(text)), encode(text)


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ('{"secret": "two words \\" and more"}', '{"secret": "***"}'),
        ("password: swordfish", "password: ***"),
        (
            'Authorization: Digest username="ann", response="6629fae4"\nHost: a',
            "Authorization: Digest ***\nHost: a",
        ),
        ("Authorization: Custom hunter2", "Authorization: ***"),
        ("password: |\n  swordfish\nuser: ann", "password: |\n  ***\nuser: ann"),
        ("curl -u swordfish: -b 'sid=1a' -b jar.txt x", "curl -u *** -b '***' -b jar.txt x"),
        (
            'File "a.py", line 1\n    f("password=abc", token=t)',
            'File "a.py", line 1\n    f("password=***", token=t)',
        ),
        ("token: SECRET", "token: ***"),
        ("requirepass swordfish", "requirepass ***"),
        ("user=bob pass=1234", "user=bob pass=***"),
        ("{'password': ['the horse battery staple']}", "{'password': ['***']}"),
        ("'token: YWJjZDE=' sent", "'token: ***' sent"),
        ("https://TOKEN:x-oauth-basic@github.com/a/b", "https://***:x-oauth-basic@github.com/a/b"),
        ("--password SECRET -pSECRET", "--password *** -p***"),
        ("password=a&b;c,d'e then", "password=*** then"),
        ("password=!@#$%^", "password=***"),
        ("password=\x1b[1mhunter2\x1b[0m set", "password=*** set"),
        ("UID=sa;PWD={a;b c};Encrypt=yes", "UID=sa;PWD=***;Encrypt=yes"),
        ("User Id=sa;Password=two words;Encrypt=yes", "User Id=sa;Password=***;Encrypt=yes"),
        ("postgres://app:a/b@c#d@db/jobs is down", "postgres://app:***@db/jobs is down"),
        ("git clone https://0123456789abcdef0123456789@example.com/x", "git clone https://***@example.com/x"),
        ("Cookie: theme=dark; sid=abc\nAccept: */*", "Cookie: ***\nAccept: */*"),
        ("sent Basic YWRtaW46aHVudGVyMg== twice", "sent Basic *** twice"),
        (f"/maps/api?key={BODY}&q=x", "/maps/api?key=***&q=x"),
        (f"/maps/api?key={'0123456789abcdef' * 2}", "/maps/api?key=***"),
        (
            f"discord.com/api/webhooks/123456789012345678/{BODY}",
            "discord.com/api/webhooks/123456789012345678/***",
        ),
        (f"/bot123456789:{BODY}/sendMessage", "/bot123456789:***/sendMessage"),
        ("mysqldump \\\n  -u root \\\n  -pswordfish shop", "mysqldump \\\n  -u root \\\n  -p*** shop"),
        ("['mysql', '-ptwo words']", "['mysql', '-p***']"),
        ("+ PASSWORD=hunter22\nlogin hunter22 refused", "+ PASSWORD=***\nlogin *** refused"),
    ],
)
def test_where_a_secret_ends(text, masked):
    assert mask_text(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "db.password\n  Value error, too weak [type=value_error, input_value='§', input_type=str]\n"
        "token\n  Field required [type=missing, input_value={'user': 'ann'}, input_type=dict]\n"
        "port\n  Input should be a valid integer [type=int_parsing, input_value='http', input_type=str]",
        "reply: b'334 UGFzc3dvcmQ6\\r\\n'\nreply: retcode (334); Msg: b'UGFzc3dvcmQ6'\nsend: '§\\r\\n'",
    ],
)
def test_a_secret_is_marked_by_the_line_before_it(text):
    assert mask_text(text.replace("§", SECRET)) == text.replace("§", "***")
    assert SECRET not in mask_text(json.dumps(text.replace("§", SECRET)))


@pytest.mark.parametrize("token", TOKENS)
def test_a_token_of_a_known_form_needs_no_name(token):
    assert mask_text(f"rejected {token} (twice)") == "rejected *** (twice)"
    assert mask_text(f"/hook%2F{token}?x") == "/hook%2F***?x"


def test_a_private_key_is_hidden_wherever_it_is_cut():
    key, body = pem(), pem_lines()
    pieces = {body[start : start + 8] for start in range(len(body) - 8)}
    cuts = [key[:end] for end in range(0, len(key), 7)] + [key[start:] for start in range(0, len(key), 7)]
    spellings = [key, json.dumps(key), key.replace("\n", " "), key.replace("\n", "\n    "), key[50:-60]]
    for text in cuts + spellings:
        masked = mask_text(text)
        assert not [piece for piece in pieces if piece in masked], text
    assert mask_text(f"read\n{key}\nfailed") == (
        "read\n-----BEGIN RSA PRIVATE KEY-----***-----END RSA PRIVATE KEY-----\nfailed"
    )


def test_ordinary_text_comes_through_unchanged():
    checksums = "\n".join(Random(seed).randbytes(32).hex() for seed in range(5))
    sources = ("cookies=cookies,", "self.auth = (name, pw)", "token = next(tokens)", "f(password=auth[1])")
    traceback = "".join(f'  File "a.py", line 1, in f\n    {source}\n' for source in sources)
    texts = [
        traceback,
        "credentials:\n  file: a.json",
        *ORDINARY,
        "\n".join(ORDINARY),
        pem("CERTIFICATE"),
        checksums,
    ]
    assert [masked for text in texts if (masked := mask_text(text)) != text] == []


def test_a_pasted_password_is_masked_whatever_it_holds():
    assert mask_url("postgresql://app:p@ss/w:rd@db/jobs") == "postgresql://app:***@db/jobs"
    assert mask_url("postgresql://me@corp:two words@db/jobs") == "postgresql://me@corp:***@db/jobs"
    assert mask_url("ssh://deploy@app1:2222/@redis") == "ssh://deploy@app1:2222/@redis"


PIECES = [
    *(
        "password",
        "token",
        "Cookie",
        "Bearer ",
        "mysql ",
        "curl ",
        "-p",
        "-u ",
        "--token ",
        "://",
        "ghp_",
        "eyJ",
    ),
    *("-----BEGIN PRIVATE KEY-----", "-----END PRIVATE KEY-----", "***", "...", "%3D", "\\", SECRET, BODY),
    *"=:@/ \n'\"[](){},;&<>a1",
]


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_masking_again_changes_nothing(text):
    masked = mask_text(text)
    assert mask_text(masked) == masked


def test_repetitive_text_is_read_in_linear_time():
    """A pattern that is quadratic in any of these would run into the test's timeout."""
    for piece in (
        "-",
        "://a:",
        "token",
        "--password ",
        'token="',
        "auth=('",
        "eyJ",
        "\\",
        "%25",
        " -p",
        "a.",
        "htpasswd -b ",
        "rabbitmqctl '",
        "auth(a,'",
    ):
        assert mask_text(f"key {piece * (150_000 // len(piece))}").startswith("key ")
