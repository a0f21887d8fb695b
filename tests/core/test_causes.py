"""Groups follow causes, and a command's error is the line that says why it failed."""

import subprocess
import sys
from itertools import combinations

import pytest

from qtop.causes import cause_of, error_line


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("gaierror: cannot resolve {0}: [Errno -3] Temporary failure", ["alpha.example.com", "b2.test", "a"]),
        ("exit status 6: curl: (6) Could not resolve host: {0}", ["alpha", "host", "db-1"]),
        ("exit status 1: backup of {0} failed: no route", ["ann", "1", "Bob Smith", "Zoë", "out"]),
        ("LookupError: no account {0!r}", ["ann", "o'brien", "two\nlines", "", 17, 404]),
        ("LookupError: no accounts {0}", [["ann"], ["bob", "eve", "joe"]]),
        ("KeyError: {0!r}", ["ann", "bob", 404, 503]),
        ("ValueError: cannot parse {0:.40}...", ["Dear Ann, " * 9000, "To whom it may concern, " * 50]),
        ("OSError: cannot send {0}: refused", ["short", "long words " * 60]),
        ("TimeoutError: order {0} timed out", [404, 503, 17]),
    ],
)
def test_a_jobs_own_argument_does_not_split_a_cause(message, arguments):
    assert len({cause_of("t", message.format(each), [[each], {}]) for each in arguments}) == 1
    assert len({cause_of("t", message.format(each), [[], {"to": {"x": each}}]) for each in arguments}) == 1


def test_nor_does_a_part_of_one():
    message = "ConnectionError: HTTPSConnectionPool(host='{}', port=443): Max retries exceeded with url: {}"
    urls = [
        ("alpha.example.com", "/"),
        ("shop.test", "/hooks/new-order?by=ann%20b"),
        ("c.example.org", "/a/b.json"),
    ]
    causes = {cause_of("t", message.format(host, path), [f"https://{host}{path}"]) for host, path in urls}
    assert len(causes) == 1
    mail = {
        cause_of("t", f"No MX for {domain}", [f"ann@{domain}"]) for domain in ("alpha.test", "beta.example")
    }
    assert len(mail) == 1


@pytest.mark.parametrize(
    "errors",
    [
        (
            "order 17 for a@example.com on 10.0.0.1:25 (0x7f3a) 550e8400-e29b-41d4-a716-446655440000",
            "order 482 for bo@example.org on 127.0.0.20:587 (0xe1) deadbeef-aaaa-bbbb-cccc-ddddeeeeffff",
        ),
        ("OSError: /tmp/tmpab_cdefg is full", "OSError: /tmp/tmpx9y8z7w6 is full"),
        ("Mon Jan  4 10:00:01 2027 lost", "Tue Feb 16 23:10:00 2027 lost"),
        ("ValueError: query returned 404 rows", "ValueError: query returned 503 rows"),
        ("ValueError: bad zip code 90210", "ValueError: bad zip code 10001"),
        ("ValueError: 17 is too many", "ValueError: 500 is too many"),
        ("refused: password=swordfish", "refused: password=letmein"),
        ("timed out after 500 ms", "timed out after 30 ms"),
        ("SyntaxError: bad input (line 404)", "SyntaxError: bad input (line 12)"),
    ],
)
def test_nor_do_ids_numbers_times_and_secrets(errors):
    assert len({cause_of("send", error) for error in errors}) == 1


DIFFERENT = [
    *(
        message.format(status)
        for status in (404, 503)
        for message in (
            "RuntimeError: HTTP {}",
            "HTTPError: {}",
            "ApiError: status_code={} from billing",
            "RuntimeError: upstream returned {}",
            "RuntimeError: GET /orders -> {}",
            "exit status 22: curl: (22) The requested URL returned error: {}",
            "ApiError: {{'code': {}}}",
            "Http{}: sorry",
        )
    ),
    *(f"OSError: [Errno {number}] failed" for number in (2, 13, -2)),
    *(f"exit status {number}" for number in (1, 2, 137)),
    *(f"CalledProcessError: Command 'x' returned non-zero exit status {number}." for number in (1, 2)),
    *(f"killed by {name}" for name in ("SIGKILL", "SIGSEGV", "SIGUSR1", "SIGUSR2")),
    *(f"KeyError: '{key}'" for key in ("to", "from", "address1", "address2")),
    *(f"DatabaseError: ORA-{number}: failed" for number in ("00942", "01017")),
    *(f"DatabaseError: SQLSTATE {state}" for state in ("23505", "40P01", "40001")),
    *(f"SMTPError: ({number}, b'no')" for number in (421, 550)),
    *(f"RuntimeError: it failed:\n  {reason}" for reason in ("disk full", "no route")),
    "ValueError: 'to'",
    "gaierror: cannot resolve alpha",
    "gaierror: cannot reach alpha",
]


@pytest.mark.parametrize("arguments", [(), [[1, 2, "alpha", "the disk is full, no route"], {"to": "x"}]])
def test_different_causes_stay_apart(arguments):
    causes = {error: cause_of("t", error, arguments) for error in DIFFERENT}
    assert [(a, b) for a, b in combinations(causes, 2) if causes[a] == causes[b]] == []
    assert all(0 < cause < 2**63 for cause in causes.values())
    assert cause_of("other", DIFFERENT[0], arguments) not in causes.values()


@pytest.mark.parametrize("trap", ["echo Cleaning up", "echo Cleaning up >&2", "echo Cleaning up; rm gone"])
@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("echo Starting; echo 'quota reached for ann' >&2; exit 1", "quota reached for ann"),
        ("echo Starting; echo 'ERROR: no tape'; exit 1", "ERROR: no tape"),
        ("set -x; cat missing.txt", "missing.txt: No such file"),
        ("set -u; echo $unset_name", "unset_name"),
        ("no-such-program", "not found"),
        (f"{sys.executable} -c 'import json; json.loads(\"\")'", "JSONDecodeError: Expecting value"),
        (f"{sys.executable} -c 'raise KeyboardInterrupt'", "KeyboardInterrupt"),
        ("tar xf missing.tar", "missing.tar"),
    ],
)
def test_an_exit_trap_does_not_hide_the_error(tmp_path, trap, script, why):
    def run(stderr):
        command = ["sh", "-c", f"trap '{trap}' EXIT; {script}"]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=stderr, text=True, cwd=tmp_path)

    assert why in error_line(run(subprocess.PIPE).stderr, run(subprocess.STDOUT).stdout)


# The line that should be chosen starts with ">".
TRANSCRIPTS = """
>rsync: [sender] link_stat "/srv/data" failed: No such file or directory (2)
rsync error: some files/attrs were not transferred (see previous errors) (code 23) at main.c(1338)

>ssh: connect to host nas port 22: Connection timed out
rsync: connection unexpectedly closed (0 bytes received so far) [sender]
rsync error: unexplained error (code 255) at io.c(232) [sender=3.2.7]

  % Total    % Received % Xferd  Average Speed   Time    Time     Time  Current
                                 Dload  Upload   Total   Spent    Left  Speed
  0     0    0     0    0     0      0      0 --:--:-- --:--:-- --:--:--     0
>curl: (60) SSL certificate problem: certificate has expired
More details here: https://curl.se/docs/sslcerts.html
curl failed to verify the legitimacy of the server and therefore could not
establish a secure connection to it. To learn more about this situation and
how to fix it, please visit the web page mentioned above.

mysqldump: [Warning] Using a password on the command line interface can be insecure.
>mysqldump: Got error: 1045: Access denied for user 'app'@'db' (using password: YES) when trying to connect
Backup failed with exit code 2

>pg_dump: error: connection to server at "db" (10.0.0.5), port 5432 failed: Connection refused
\tIs the server running on that host and accepting TCP/IP connections?

>pg_dump: error: query failed: ERROR:  permission denied for table orders
pg_dump: detail: Query was: LOCK TABLE public.orders IN ACCESS SHARE MODE

Cloning into 'shop'...
>git@example.com: Permission denied (publickey).
fatal: Could not read from remote repository.
Please make sure you have the correct access rights
and the repository exists.

To example.com:shop.git
> ! [rejected]        main -> main (fetch first)
error: failed to push some refs to 'example.com:shop.git'
hint: Updates were rejected because the remote contains work that you do not have

>main.c:3:5: error: 'x' undeclared (first use in this function)
    3 |     x = 1;
      |     ^
main.c:3:5: note: each undeclared identifier is reported only once
make[1]: *** [Makefile:2: main.o] Error 1
make[1]: Leaving directory '/srv/build'
make: *** [Makefile:5: all] Error 2

>make: *** No rule to make target 'deploy'.  Stop.

Traceback (most recent call last):
  File "job.py", line 2, in <module>
    connect()
OSError: [Errno 111] Connection refused
During handling of the above exception, another exception occurred:
Traceback (most recent call last):
  File "job.py", line 4, in <module>
    raise Stopped("no database")
>shop.Stopped: no database
sys:1: ResourceWarning: unclosed file

node:fs:448
    throw error;
    ^
>Error: ENOENT: no such file or directory, open 'a.json'
    at Object.openSync (node:fs:448:20) {
  errno: -2,
  code: 'ENOENT',
  error: undefined
}
Node.js v22.1.0

Exception in thread "main" java.lang.IllegalStateException: cannot start
\tat Shop.main(Shop.java:9)
>Caused by: java.net.ConnectException: Connection refused
\tat Shop.connect(Shop.java:4)
\t... 1 more

>Can't locate DBI.pm in @INC (you may need to install the DBI module) at job.pl line 3.
BEGIN failed--compilation aborted at job.pl line 3.

Use of uninitialized value $n in addition (+) at job.pl line 4.
>no rows to import at job.pl line 9.

>panic: runtime error: index out of range [3] with length 2
goroutine 1 [running]:
main.main()
\t/srv/main.go:8 +0x1d
exit status 2

>cp: invalid option -- 'z'
Try 'cp --help' for more information.

Cleaning up old backups
>rm: cannot remove 'a.tar': Permission denied

>Removing a.tar failed: disk is read-only
[2027-01-04 10:00:01] Releasing lock
Done.

>the tape is not loaded
Error on line 12
Removing /tmp/work

>the key is
MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj

>Cleaning up
""".strip().split("\n\n")


@pytest.mark.parametrize("transcript", TRANSCRIPTS, ids=lambda transcript: transcript[:30])
def test_the_line_that_says_why(transcript):
    lines = transcript.splitlines()
    (why,) = [line[1:].strip() for line in lines if line.startswith(">")]
    text = "".join(line.removeprefix(">") + "\n" for line in lines)
    assert error_line(text, text) == error_line("", text) == why


def test_the_line_does_not_repeat_a_secret_that_only_the_rest_of_the_output_marks():
    assert error_line("", "+ mysql -phunter22\nERROR: hunter22 was refused\n") == "ERROR: *** was refused"
    assert error_line("", "ERROR: password=hunter22\n") == "ERROR: password=hunter22"  # For --reveal.


def test_progress_on_one_stream_does_not_hide_an_error_on_the_other():
    assert error_line("Cloning into 'a'...\n", "Cloning into 'a'...\nERROR: no tests\n") == "ERROR: no tests"
    assert error_line("no tape\n", "checking for errors\nno tape\n3 files left\n") == "no tape"
    assert error_line("", "") == ""
