"""Only what cannot quote the payload reaches a log."""

import logging

import pytest
from handoff import logs

MODULE = "/lib/cloudinit/config/cc_any.py"


@pytest.fixture
def logged(caplog):
    """Runs code as a file of that name, and returns what it logs."""
    before = logging.getLogRecordFactory()
    logging.setLogRecordFactory(logs.Censor(lambda record: None))
    caplog.set_level(logging.DEBUG)

    def run(path, code):
        names = {"LOG": logging.getLogger("any.new.logger"), "secret": "hunter" + "2"}
        exec(compile(code, path, "exec"), names)
        return caplog.text

    yield run
    logging.setLogRecordFactory(before)


@pytest.mark.parametrize(
    "code",
    [
        "LOG.debug('got %s', secret)",
        "LOG.warning('got %r', [secret])",
        "LOG.info('got %(a)s', {'a': secret})",
        "LOG.error('got %s' % secret)",
        "LOG.debug(f'got {secret}')",
        "LOG.debug({'header': secret})",
        "LOG.debug('got %d', secret)",
        "try: raise KeyError(secret)\nexcept KeyError: LOG.exception('failed')",
    ],
)
def test_no_way_to_log_a_value_shows_it(logged, code):
    text = logged(MODULE, code)
    assert text and "hunter2" not in text


def test_cloud_inits_own_words_and_numbers_stay(logged):
    assert "[withheld] took 0.50 s" in logged(MODULE, "LOG.debug('%s took %.2f s', secret, 0.5)")


def test_a_part_handlers_words_are_the_payloads(logged):
    text = logged("/var/lib/cloud/instance/handlers/part-handler-001.py", "LOG.info('hunter2')")
    assert "withheld a message of part-handler-001.py:1" in text and "hunter2" not in text


def test_harmless_code_keeps_its_values_but_not_an_exceptions_text(logged):
    code = "try: raise KeyError(secret)\nexcept KeyError: LOG.exception('module %s', 'ssh')"
    text = logged("/lib/cloudinit/config/modules.py", code)
    assert "module ssh [KeyError, at modules.py:1]" in text and "hunter2" not in text
